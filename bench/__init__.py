"""graphrun beside other engines, on the same graphs, cores and inputs. Run it with `./dev bench`."""
