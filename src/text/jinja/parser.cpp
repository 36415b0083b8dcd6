#include "text/jinja/parser.h"

#include "text/jinja/expression_parser.h"

namespace ruddle::jinja {
namespace {

using Kind = Statement::Kind;

class Parser {
 public:
  explicit Parser(std::string_view source) : tokens_(lex(source)) {}

  Block parse_all() {
    Block block;
    while (!tokens_.sees(Token::Kind::kEnd)) block.push_back(parse_statement());
    return block;
  }

 private:
  Statement parse_statement() {
    Statement statement{.location = tokens_.location()};
    if (tokens_.sees(Token::Kind::kText)) {
      statement.expressions.push_back(
          {.location = statement.location, .constant = Value::string(tokens_.take().text)});
    } else if (tokens_.skip("{{")) {
      statement.expressions.push_back(expressions_.parse_tuple());
      tokens_.expect("}}");
    } else {
      tokens_.expect("{%");
      parse_tag(statement);
      tokens_.expect("%}");
    }
    return statement;
  }

  void parse_tag(Statement& statement) {
    const std::string tag = tokens_.expect_name();
    if (tag == "if") return parse_if(statement);
    if (tag == "for") return parse_for(statement);
    if (tag == "set") return parse_set(statement);
    if (tag == "filter") return parse_filter(statement);
    if (tag == "with") return parse_with(statement, "endwith");
    // It marks the assistant's text for training, and otherwise only opens a scope.
    if (tag == "generation") return parse_with(statement, "endgeneration");
    if (tag == "macro") return parse_macro(statement);
    if (tag == "call") return parse_call(statement);
    if (tag == "break" || tag == "continue") {
      if (!in_loop_) fail_at(statement.location, "'{}' is outside a loop", tag);
      statement.kind = tag == "break" ? Kind::kBreak : Kind::kContinue;
      return;
    }
    if (tag.starts_with("end") || tag == "else" || tag == "elif") {
      fail_at(statement.location, "'{}' doesn't belong to the open block", tag);
    }
    fail_at(statement.location, "the tag '{}' is not supported", tag);
  }

  // Adds the block between the current tag and the next of `closers`, whose name it consumes and returns.
  std::string parse_block(Statement& statement, std::initializer_list<std::string_view> closers,
                          bool in_loop) {
    const Descent descent = tokens_.descend();
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    tokens_.skip(":");
    tokens_.expect("%}");
    Block block;
    while (!tokens_.sees("{%") || !tokens_.sees_any(closers, 1)) {
      if (tokens_.sees(Token::Kind::kEnd))
        fail_at(statement.location, "the block is never closed with '{}'", *closers.begin());
      block.push_back(parse_statement());
    }
    statement.blocks.push_back(std::move(block));
    in_loop_ = was_in_loop;
    tokens_.take();
    return tokens_.take().text;
  }

  void parse_if(Statement& statement) {
    statement.kind = Kind::kIf;
    std::string closer = "elif";
    while (closer == "elif") {
      statement.expressions.push_back(expressions_.parse_tuple());
      closer = parse_block(statement, {"endif", "elif", "else"}, in_loop_);
    }
    if (closer == "else") parse_block(statement, {"endif"}, in_loop_);
  }

  void parse_for(Statement& statement) {
    statement.kind = Kind::kFor;
    statement.expressions.push_back(expressions_.parse_target());
    tokens_.expect("in");
    statement.expressions.push_back(expressions_.parse_tuple(false));
    if (tokens_.skip("if")) statement.expressions.push_back(expressions_.parse_expression());
    if (tokens_.sees("recursive")) fail_at(tokens_.location(), "recursive loops are not supported");
    if (parse_block(statement, {"endfor", "else"}, true) == "else")
      parse_block(statement, {"endfor"}, in_loop_);
  }

  // The text of the coming block, through any filters.
  Expression parse_block_text(bool starts_with_filter) {
    Expression text{Expression::Kind::kBlockText, tokens_.location()};
    if (starts_with_filter) text = expressions_.parse_filter(std::move(text));
    while (tokens_.skip("|")) text = expressions_.parse_filter(std::move(text));
    return text;
  }

  void parse_set(Statement& statement) {
    statement.kind = Kind::kSet;
    statement.expressions.push_back(expressions_.parse_target());
    if (tokens_.skip("=")) return statement.expressions.push_back(expressions_.parse_tuple());
    statement.expressions.push_back(parse_block_text(false));
    parse_block(statement, {"endset"}, false);
  }

  void parse_filter(Statement& statement) {
    statement.kind = Kind::kFilter;
    statement.expressions.push_back(parse_block_text(true));
    parse_block(statement, {"endfilter"}, false);
  }

  void parse_with(Statement& statement, std::string_view closer) {
    statement.kind = Kind::kWith;
    while (!tokens_.sees("%}")) {
      if (!statement.expressions.empty()) tokens_.expect(",");
      statement.expressions.push_back(expressions_.parse_target());
      tokens_.expect("=");
      statement.expressions.push_back(expressions_.parse_expression());
    }
    parse_block(statement, {closer}, in_loop_);
  }

  void parse_parameters(Statement& statement) {
    tokens_.expect("(");
    tokens_.parse_list(")", [&] {
      statement.parameters.push_back({tokens_.expect_name()});
      if (tokens_.skip("=")) statement.parameters.back().fallback = expressions_.parse_expression();
    });
  }

  void parse_macro(Statement& statement) {
    statement.kind = Kind::kMacro;
    statement.name = tokens_.expect_name();
    parse_parameters(statement);
    parse_block(statement, {"endmacro"}, false);
  }

  void parse_call(Statement& statement) {
    statement.kind = Kind::kCall;
    statement.name = "caller";
    if (tokens_.sees("(")) parse_parameters(statement);
    statement.expressions.push_back(expressions_.parse_expression());
    if (statement.expressions[0].kind != Expression::Kind::kCall)
      fail_at(statement.location, "'call' needs a macro call");
    parse_block(statement, {"endcall"}, false);
  }

  TokenStream tokens_;
  ExpressionParser expressions_{tokens_};
  bool in_loop_ = false;
};

}  // namespace

Block parse(std::string_view source) { return Parser(source).parse_all(); }

}  // namespace ruddle::jinja
