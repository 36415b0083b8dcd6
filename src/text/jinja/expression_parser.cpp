#include "text/jinja/expression_parser.h"

#include <charconv>

namespace ruddle::jinja {
namespace {

using Kind = Expression::Kind;

// A long chain of operators needs no recursion to parse, but does to evaluate and to free.
void add_operand(Expression& expression, Expression operand) {
  expression.height = std::max(expression.height, operand.height + 1);
  if (expression.height > kMaxDepth)
    fail_at(expression.location, "the expression is deeper than the limit of {}", kMaxDepth);
  expression.operands.push_back(std::move(operand));
}

template <class... Operands>
Expression make(Kind kind, Location location, Operands... operands) {
  Expression expression{kind, location};
  (add_operand(expression, std::move(operands)), ...);
  return expression;
}

Expression named(std::string name, Expression expression) {
  expression.name = std::move(name);
  return expression;
}

Expression constant(Location location, Value value) {
  return {.location = location, .constant = std::move(value)};
}

template <class Number>
Number read_number(const Token& token) {
  Number number{};
  if (std::from_chars(token.text.data(), token.text.data() + token.text.size(), number).ec != std::errc()) {
    fail_at(token.location, "the number {} doesn't fit in 64 bits", printable(token.text));
  }
  return number;
}

// How tightly the next token binds as an arithmetic operator, or 0.
int binding_level(const TokenStream& tokens) {
  if (tokens.sees_any({"+", "-"})) return 1;
  if (tokens.sees("~")) return 2;
  if (tokens.sees_any({"*", "/", "//", "%"})) return 3;
  return tokens.sees("**") ? 4 : 0;
}

}  // namespace

template <class ParseItem>
Expression ExpressionParser::parse_commas(const ParseItem& parse_item) {
  const Descent descent = tokens_.descend();
  Expression first = parse_item();
  if (!tokens_.sees(",")) return first;
  Expression tuple = make(Kind::kTuple, tokens_.location(), std::move(first));
  while (tokens_.skip(",") && !tokens_.sees_any({")", "%}", "}}", "in"})) add_operand(tuple, parse_item());
  return tuple;
}

Expression ExpressionParser::parse_tuple(bool allow_conditional) {
  return parse_commas([&] { return allow_conditional ? parse_expression() : parse_or(); });
}

Expression ExpressionParser::parse_target() {
  return parse_commas([&] {
    const Location start = tokens_.location();
    if (tokens_.skip("(")) {
      Expression inner = parse_target();
      tokens_.expect(")");
      return inner;
    }
    Expression variable = named(tokens_.expect_name(), make(Kind::kVariable, start));
    if (!tokens_.skip(".")) return variable;
    return named(tokens_.expect_name(), make(Kind::kAttribute, start, std::move(variable)));
  });
}

Expression ExpressionParser::parse_expression() {
  const Descent descent = tokens_.descend();
  Expression value = parse_or();
  while (tokens_.sees("if")) {
    const Location where = tokens_.take().location;
    Expression condition = parse_or();
    Expression otherwise = tokens_.skip("else")
                               ? parse_expression()
                               : constant(where, Value::undefined("the inline 'if' has no 'else'"));
    value = make(Kind::kConditional, where, std::move(condition), std::move(value), std::move(otherwise));
  }
  return value;
}

Expression ExpressionParser::parse_or() {
  Expression left = parse_and();
  while (tokens_.sees("or")) {
    const Location where = tokens_.take().location;
    left = make(Kind::kOr, where, std::move(left), parse_and());
  }
  return left;
}

Expression ExpressionParser::parse_and() {
  Expression left = parse_not();
  while (tokens_.sees("and")) {
    const Location where = tokens_.take().location;
    left = make(Kind::kAnd, where, std::move(left), parse_not());
  }
  return left;
}

Expression ExpressionParser::parse_not() {
  if (!tokens_.sees("not")) return parse_comparison();
  const Descent descent = tokens_.descend();
  const Location where = tokens_.take().location;
  return make(Kind::kNot, where, parse_not());
}

Expression ExpressionParser::parse_comparison() {
  const auto sees_comparison = [&] {
    return tokens_.sees_any({"==", "!=", "<", "<=", ">", ">=", "in"}) ||
           (tokens_.sees("not") && tokens_.sees("in", 1));
  };
  Expression first = parse_arithmetic(1);
  if (!sees_comparison()) return first;
  Expression chain = make(Kind::kComparison, tokens_.location(), std::move(first));
  while (sees_comparison()) {
    const std::string prefix = tokens_.skip("not") ? "not " : "";
    chain.labels.push_back(prefix + tokens_.take().text);
    add_operand(chain, parse_arithmetic(1));
  }
  return chain;
}

Expression ExpressionParser::parse_arithmetic(int level) {
  Expression left = parse_filtered();
  for (int found = 0; (found = binding_level(tokens_)) >= level;) {
    const Token& symbol = tokens_.take();
    left = named(symbol.text,
                 make(Kind::kArithmetic, symbol.location, std::move(left), parse_arithmetic(found + 1)));
  }
  return left;
}

Expression ExpressionParser::parse_filtered() {
  Expression value = parse_signed();
  while (tokens_.sees_any({"|", "is"})) {
    value = tokens_.take().text == "|" ? parse_filter(std::move(value)) : parse_test(std::move(value));
  }
  return value;
}

Expression ExpressionParser::parse_filter(Expression input) {
  Expression filter = make(Kind::kFilter, tokens_.location(), std::move(input));
  filter.name = tokens_.expect_name();
  if (tokens_.skip("(")) parse_arguments(filter);
  return filter;
}

Expression ExpressionParser::parse_test(Expression input) {
  const Location where = tokens_.location();
  const bool negated = tokens_.skip("not");
  Expression test = named(tokens_.expect_name(), make(Kind::kTest, where, std::move(input)));
  const bool sees_operand = tokens_.sees(Token::Kind::kSymbol)
                                ? tokens_.sees_any({"[", "{"})
                                : !tokens_.sees_any({"and", "or", "if", "else"});
  if (tokens_.skip("(")) {
    parse_arguments(test);
  } else if (sees_operand) {
    test.labels.emplace_back();
    add_operand(test, parse_postfix());
  }
  if (negated) return make(Kind::kNot, where, std::move(test));
  return test;
}

Expression ExpressionParser::parse_signed() {
  if (!tokens_.sees_any({"-", "+"})) return parse_postfix();
  const Descent descent = tokens_.descend();
  const Token& sign = tokens_.take();
  return named(sign.text, make(Kind::kArithmetic, sign.location, constant(sign.location, Value::integer(0)),
                               parse_signed()));
}

Expression ExpressionParser::parse_postfix() {
  Expression value = parse_primary();
  while (true) {
    const Location where = tokens_.location();
    if (tokens_.skip(".")) {
      value = tokens_.sees(Token::Kind::kInteger)
                  ? make(Kind::kItem, where, std::move(value), parse_number())
                  : named(tokens_.expect_name(), make(Kind::kAttribute, where, std::move(value)));
    } else if (tokens_.sees("[")) {
      value = parse_subscript(std::move(value));
    } else if (tokens_.skip("(")) {
      value = make(Kind::kCall, where, std::move(value));
      parse_arguments(value);
    } else {
      return value;
    }
  }
}

Expression ExpressionParser::parse_subscript(Expression object) {
  const Location where = tokens_.take().location;
  Expression result = make(Kind::kItem, where, std::move(object));
  add_operand(result, tokens_.sees(":") ? constant(where, {}) : parse_expression());
  if (tokens_.sees(":")) {
    result.kind = Kind::kSlice;
    for (int bound = 0; bound < 2; ++bound) {
      const bool given = tokens_.skip(":") && !tokens_.sees_any({":", "]"});
      add_operand(result, given ? parse_expression() : constant(where, {}));
    }
  }
  tokens_.expect("]");
  return result;
}

void ExpressionParser::parse_arguments(Expression& call) {
  tokens_.parse_list(")", [&] {
    const bool has_keyword = tokens_.sees(Token::Kind::kName) && tokens_.sees("=", 1);
    call.labels.push_back(has_keyword || tokens_.sees_any({"*", "**"}) ? tokens_.take().text : "");
    if (has_keyword) tokens_.take();
    add_operand(call, parse_expression());
  });
}

Expression ExpressionParser::parse_primary() {
  const Location where = tokens_.location();
  if (tokens_.sees(Token::Kind::kInteger) || tokens_.sees(Token::Kind::kFloat)) return parse_number();
  if (tokens_.sees(Token::Kind::kString)) {
    std::string text;
    while (tokens_.sees(Token::Kind::kString)) text += tokens_.take().text;
    return constant(where, Value::string(std::move(text)));
  }
  if (!tokens_.sees(Token::Kind::kName)) return parse_brackets();
  const std::string& name = tokens_.take().text;
  if (name == "true" || name == "True") return constant(where, Value::boolean(true));
  if (name == "false" || name == "False") return constant(where, Value::boolean(false));
  if (name == "none" || name == "None") return constant(where, {});
  return named(name, make(Kind::kVariable, where));
}

Expression ExpressionParser::parse_brackets() {
  Expression result = make(Kind::kTuple, tokens_.location());
  if (tokens_.skip("(")) {
    if (!tokens_.sees(")")) result = parse_tuple();
    tokens_.expect(")");
  } else if (tokens_.skip("[")) {
    result.kind = Kind::kList;
    tokens_.parse_list("]", [&] { add_operand(result, parse_expression()); });
  } else if (tokens_.skip("{")) {
    result.kind = Kind::kDict;
    tokens_.parse_list("}", [&] {
      add_operand(result, parse_expression());
      tokens_.expect(":");
      add_operand(result, parse_expression());
    });
  } else {
    tokens_.fail_expecting("an expression");
  }
  return result;
}

Expression ExpressionParser::parse_number() {
  const Token& token = tokens_.take();
  return constant(token.location, token.kind == Token::Kind::kInteger
                                      ? Value::integer(read_number<int64_t>(token))
                                      : Value::real(read_number<double>(token)));
}

}  // namespace ruddle::jinja
