#include "core/ops/table.h"

namespace graphrun::ops {
namespace {

template <typename Rule, typename Field>
Rule with(Rule rule, Field Rule::* field, Field value) {
  rule.*field = value;
  return rule;
}

}  // namespace

InputRule InputRule::optional() const { return with(*this, &InputRule::presence, Presence::optional); }
InputRule InputRule::variadic() const { return with(*this, &InputRule::presence, Presence::variadic); }
InputRule InputRule::since(int opset) const { return with(*this, &InputRule::first_opset, opset); }
InputRule InputRule::attribute_before(int opset) const {
  return with(since(opset), &InputRule::was_attribute, true);
}

AttributeRule required(const char* name) { return with(AttributeRule(name), &AttributeRule::required, true); }
AttributeRule since(int opset, const char* name) {
  return with(AttributeRule(name), &AttributeRule::first_opset, opset);
}
AttributeRule until(int opset, const char* name) {
  return with(AttributeRule(name), &AttributeRule::last_opset, opset);
}

}  // namespace graphrun::ops
