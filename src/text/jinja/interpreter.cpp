#include "text/jinja/interpreter.h"

#include <algorithm>

#include "text/jinja/builtins.h"
#include "text/jinja/operators.h"
#include "text/jinja/printing.h"

namespace ruddle::jinja {

MarkedText Interpreter::run(const Block& program, const Variables& variables) {
  const ScopePointer globals = std::make_shared<Scope>(Scope{nullptr, global_functions()});
  globals->variables["namespace"] =
      Value::function([this](const Arguments& arguments) { return make_namespace(arguments); });
  MarkedText out;
  try {
    execute(program, std::make_shared<Scope>(Scope{globals, variables}), out);
  } catch (const Error& error) {
    throw LocatedError(location_, error.what());
  }
  return out;
}

Descent Interpreter::descend(Location where) {
  location_ = where;
  Budget::spend();
  if (depth_ == kMaxDepth) fail("rendering recurses deeper than the limit of {}", kMaxDepth);
  return Descent(depth_);
}

Interpreter::Flow Interpreter::execute(const Block& block, const ScopePointer& scope, MarkedText& out) {
  for (const Statement& statement : block) {
    if (const Flow flow = execute(statement, scope, out); flow != Flow::kNext) return flow;
  }
  return Flow::kNext;
}

Interpreter::Flow Interpreter::execute(const Statement& statement, const ScopePointer& scope,
                                       MarkedText& out) {
  using Kind = Statement::Kind;
  const Descent descent = descend(statement.location);
  switch (statement.kind) {
    case Kind::kOutput:
    case Kind::kFilter:
      append_text(out, evaluate_with_block(statement, scope));
      break;
    case Kind::kSet:
      bind(statement.expressions[0], evaluate_with_block(statement, scope), *scope);
      break;
    case Kind::kMacro:
      scope->variables[statement.name] = make_macro(statement, scope);
      break;
    case Kind::kCall:
      execute_call(statement, scope, out);
      break;
    case Kind::kIf:
      return execute_if(statement, scope, out);
    case Kind::kFor:
      return execute_for(statement, scope, out);
    case Kind::kWith:
      return execute_with(statement, scope, out);
    case Kind::kBreak:
      return Flow::kBreak;
    case Kind::kContinue:
      return Flow::kContinue;
  }
  return Flow::kNext;
}

Interpreter::Flow Interpreter::execute_if(const Statement& statement, const ScopePointer& scope,
                                          MarkedText& out) {
  for (size_t i = 0; i < statement.blocks.size(); ++i) {
    if (i == statement.expressions.size() || evaluate(statement.expressions[i], *scope).truthy()) {
      return execute(statement.blocks[i], scope, out);
    }
  }
  return Flow::kNext;
}

Value Interpreter::loop_items(const Statement& statement, const ScopePointer& scope) {
  Value all = iterate(evaluate(statement.expressions[1], *scope));
  if (statement.expressions.size() == 2) return all;
  Scope trial{scope};
  List kept;
  for (const Value& item : all.as_list()) {
    bind(statement.expressions[0], item, trial);
    if (evaluate(statement.expressions[2], trial).truthy()) kept.push_back(item);
  }
  return Value::list(std::move(kept));
}

Interpreter::Flow Interpreter::execute_for(const Statement& statement, const ScopePointer& scope,
                                           MarkedText& out) {
  constexpr size_t kStepsPerScope = 4;
  const Value items = loop_items(statement, scope);
  bool finished_a_pass = false;
  for (size_t index = 0; index < items.as_list().size(); ++index) {
    Budget::spend(kStepsPerScope);
    const ScopePointer body = open_scope(scope);
    body->variables["loop"] = Value::loop(items, index);
    bind(statement.expressions[0], items.as_list()[index], *body);
    const Flow flow = execute(statement.blocks[0], body, out);
    if (flow == Flow::kBreak) break;
    finished_a_pass |= flow == Flow::kNext;
  }
  // Jinja also runs the else block when every pass was cut short.
  if (finished_a_pass || statement.blocks.size() == 1) return Flow::kNext;
  return execute(statement.blocks[1], open_scope(scope), out);
}

Interpreter::Flow Interpreter::execute_with(const Statement& statement, const ScopePointer& scope,
                                            MarkedText& out) {
  const ScopePointer body = open_scope(scope);
  for (size_t i = 0; i < statement.expressions.size(); i += 2) {
    bind(statement.expressions[i], evaluate(statement.expressions[i + 1], *scope), *body);
  }
  return execute(statement.blocks[0], body, out);
}

void Interpreter::execute_call(const Statement& statement, const ScopePointer& scope, MarkedText& out) {
  const Expression& call = statement.expressions[0];
  const List operands = evaluate_operands(call, *scope);
  Arguments arguments = collect_arguments(call, operands);
  arguments.named.emplace_back(statement.name, make_macro(statement, scope));
  append_text(out, operands[0].as_function()(arguments));
}

// The statement's last expression, in which kBlockText stands for the statement's block.
Value Interpreter::evaluate_with_block(const Statement& statement, const ScopePointer& scope) {
  if (!statement.blocks.empty()) block_text_ = capture(statement.blocks[0], open_scope(scope));
  return evaluate(statement.expressions.back(), *scope);
}

Value Interpreter::capture(const Block& block, const ScopePointer& scope) {
  MarkedText text;
  execute(block, scope, text);
  return Value::string(std::move(text));
}

void Interpreter::bind(const Expression& target, const Value& value, Scope& scope) {
  if (target.kind == Expression::Kind::kVariable) {
    scope.variables[target.name] = value;
  } else if (target.kind == Expression::Kind::kAttribute) {
    evaluate(target.operands[0], scope).as_namespace()[target.name] = value;
  } else {
    location_ = target.location;
    const Value parts = iterate(value);
    const size_t count = parts.as_list().size();
    if (count != target.operands.size())
      fail("cannot unpack {} values into {} names", count, target.operands.size());
    Budget::spend(count);
    for (size_t i = 0; i < count; ++i) bind(target.operands[i], parts.as_list()[i], scope);
  }
}

Value Interpreter::make_macro(const Statement& definition, const ScopePointer& scope) {
  // The scope holds the macro, so the macro must not keep the scope alive.
  return Value::function([this, &definition, home = std::weak_ptr(scope)](const Arguments& arguments) {
    if (home.expired()) fail("the macro '{}' is called after its block has ended", definition.name);
    return call_macro(definition, home.lock(), arguments);
  });
}

Value Interpreter::call_macro(const Statement& definition, const ScopePointer& home,
                              const Arguments& arguments) {
  const std::vector<Parameter>& parameters = definition.parameters;
  const ScopePointer body = open_scope(home);
  Dict other_keywords;
  for (const auto& argument : arguments.named) {
    Budget::spend(parameters.size());
    if (argument.first == "caller") {
      body->variables["caller"] = argument.second;
    } else if (std::none_of(parameters.begin(), parameters.end(),
                            [&](const Parameter& known) { return known.name == argument.first; })) {
      assign(other_keywords, Value::string(argument.first), argument.second);
    }
  }
  body->variables["kwargs"] = Value::dict(std::move(other_keywords));
  body->variables["varargs"] = Value::list(arguments.rest(parameters.size()).positional, Type::kTuple);
  for (size_t i = 0; i < parameters.size(); ++i) {
    const auto& [name, fallback] = parameters[i];
    const Value* given = arguments.find(i, name);
    body->variables[name] = given != nullptr ? *given
                            : fallback
                                ? evaluate(*fallback, *body)
                                : Value::undefined(fmt::format("the parameter '{}' was not given", name));
  }
  return capture(definition.blocks[0], body);
}

Value Interpreter::make_namespace(const Arguments& arguments) {
  constexpr size_t kBytesPerVariable = 128;
  const Dict initial = dict_from(arguments);
  Variables& variables = namespaces_.emplace_back(kBytesPerVariable * (initial.size() + 1)).variables;
  for (const auto& [name, value] : initial) variables[name.as_string()] = value;
  return Value::namespace_of(&variables);
}

}  // namespace ruddle::jinja
