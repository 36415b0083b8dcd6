#pragma once

#include "text/jinja/syntax.h"
#include "text/jinja/token_stream.h"

namespace ruddle::jinja {

// Jinja's expression grammar. The private functions run from the loosest binding to the tightest.
class ExpressionParser {
 public:
  explicit ExpressionParser(TokenStream& tokens) : tokens_(tokens) {}

  // One expression, or several with commas, which make a tuple.
  Expression parse_tuple(bool allow_conditional = true);
  Expression parse_expression();
  // What `for` and `set` assign to: a name, a namespace's attribute, or a tuple of them.
  Expression parse_target();
  // One filter's name and arguments.
  Expression parse_filter(Expression input);

 private:
  template <class ParseItem>
  Expression parse_commas(const ParseItem& parse_item);
  Expression parse_or();
  Expression parse_and();
  Expression parse_not();
  Expression parse_comparison();
  Expression parse_arithmetic(int level);
  Expression parse_filtered();
  Expression parse_test(Expression input);
  Expression parse_signed();
  Expression parse_postfix();
  Expression parse_subscript(Expression object);
  void parse_arguments(Expression& call);
  Expression parse_primary();
  Expression parse_brackets();
  Expression parse_number();

  TokenStream& tokens_;
};

}  // namespace ruddle::jinja
