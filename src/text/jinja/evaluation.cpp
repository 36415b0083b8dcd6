// The interpreter's expressions.
#include "text/jinja/builtins.h"
#include "text/jinja/interpreter.h"
#include "text/jinja/operators.h"

namespace ruddle::jinja {
namespace {

using Kind = Expression::Kind;

Value make_dict(const List& keys_and_values) {
  Dict dict;
  for (size_t i = 0; i < keys_and_values.size(); i += 2)
    assign(dict, keys_and_values[i], keys_and_values[i + 1]);
  return Value::dict(std::move(dict));
}

}  // namespace

Value Interpreter::evaluate(const Expression& expression, const Scope& scope) {
  const Descent descent = descend(expression.location);
  const std::vector<Expression>& operands = expression.operands;
  switch (expression.kind) {
    case Kind::kConstant:
      return expression.constant;
    case Kind::kBlockText:
      return block_text_;
    case Kind::kVariable:
      return scope.look_up(expression.name);
    case Kind::kAnd:
    case Kind::kOr: {
      Value left = evaluate(operands[0], scope);
      if (left.truthy() == (expression.kind == Kind::kOr)) return left;
      return evaluate(operands[1], scope);
    }
    case Kind::kConditional:
      return evaluate(operands[evaluate(operands[0], scope).truthy() ? 1 : 2], scope);
    case Kind::kComparison:
      return evaluate_comparison(expression, scope);
    default:
      return apply(expression, evaluate_operands(expression, scope));
  }
}

Value Interpreter::Scope::look_up(const std::string& name) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent.get()) {
    if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
  }
  return Value::undefined(fmt::format("'{}' is undefined", name));
}

Value Interpreter::evaluate_comparison(const Expression& chain, const Scope& scope) {
  Value left = evaluate(chain.operands[0], scope);
  for (size_t i = 0; i < chain.labels.size(); ++i) {
    Value right = evaluate(chain.operands[i + 1], scope);
    location_ = chain.location;
    if (!compare(chain.labels[i], left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

List Interpreter::evaluate_operands(const Expression& expression, const Scope& scope) {
  List values;
  values.reserve(expression.operands.size());
  for (const Expression& operand : expression.operands) values.push_back(evaluate(operand, scope));
  location_ = expression.location;
  return values;
}

// The operations that need all their operands.
Value Interpreter::apply(const Expression& expression, List operands) {
  switch (expression.kind) {
    case Kind::kList:
      return Value::list(std::move(operands));
    case Kind::kTuple:
      return Value::list(std::move(operands), Type::kTuple);
    case Kind::kDict:
      return make_dict(operands);
    case Kind::kAttribute:
      return get_attribute(operands[0], expression.name);
    case Kind::kItem:
      return get_item(operands[0], operands[1]);
    case Kind::kSlice:
      return get_slice(operands[0], operands[1], operands[2], operands[3]);
    case Kind::kCall:
      return operands[0].as_function()(collect_arguments(expression, operands));
    case Kind::kFilter:
      return apply_filter(expression.name, operands[0], collect_arguments(expression, operands));
    case Kind::kTest:
      return Value::boolean(
          apply_test(expression.name, operands[0], collect_arguments(expression, operands)));
    case Kind::kNot:
      return Value::boolean(!operands[0].truthy());
    default:
      RUDDLE_INVARIANT(expression.kind == Kind::kArithmetic);
      return calculate(expression.name, operands[0], operands[1]);
  }
}

Arguments Interpreter::collect_arguments(const Expression& call, const List& operands) {
  Arguments arguments;
  for (size_t i = 0; i < call.labels.size(); ++i) {
    const std::string& label = call.labels[i];
    const Value& value = operands[i + 1];
    if (label.empty()) {
      arguments.positional.push_back(value);
    } else if (label == "*") {
      const Value items = iterate(value);
      Budget::spend(items.as_list().size());
      arguments.positional.insert(arguments.positional.end(), items.as_list().begin(), items.as_list().end());
    } else if (label == "**") {
      Budget::spend(value.as_dict().size());
      for (const auto& [name, item] : value.as_dict()) arguments.named.emplace_back(name.as_string(), item);
    } else {
      arguments.named.emplace_back(label, value);
    }
  }
  return arguments;
}

}  // namespace ruddle::jinja
