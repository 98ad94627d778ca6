// Draws the page. The graph comes after the cards beside it, since it takes their height.

drawHeading();
drawFindings();
drawThreads();
drawOperators();
drawLatency();
drawInspector();
selection.listeners.push(drawInspector);
const timelineView = new TimelineView();
new TableView();
new GraphView();

new ResizeObserver(() => timelineView.draw()).observe(byId("title").closest("header"));
addEventListener("resize", drawLatency);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => timelineView.draw());
addEventListener("keydown", (event) => event.key === "Escape" && selection.set(null));
