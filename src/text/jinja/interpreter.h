#pragma once

#include <deque>
#include <memory>

#include "text/jinja/limits.h"
#include "text/jinja/syntax.h"

namespace ruddle::jinja {

// One rendering of a template. Statements are in interpreter.cpp, expressions in evaluation.cpp.
class Interpreter {
 public:
  // Throws LocatedError.
  MarkedText run(const Block& program, const Variables& variables);

 private:
  // Assignments stay in the scope that makes them. Loop bodies, macros and captured blocks each open one.
  struct Scope {
    std::shared_ptr<Scope> parent;
    Variables variables;

    Value look_up(const std::string& name) const;
  };
  using ScopePointer = std::shared_ptr<Scope>;

  struct Namespace {
    Budget::Reservation reservation;
    Variables variables;

    explicit Namespace(size_t bytes) : reservation(bytes) {}
  };

  enum class Flow { kNext, kBreak, kContinue };

  static ScopePointer open_scope(const ScopePointer& parent) {
    return std::make_shared<Scope>(Scope{parent});
  }
  Descent descend(Location where);

  Flow execute(const Block& block, const ScopePointer& scope, MarkedText& out);
  Flow execute(const Statement& statement, const ScopePointer& scope, MarkedText& out);
  Flow execute_if(const Statement& statement, const ScopePointer& scope, MarkedText& out);
  Flow execute_for(const Statement& statement, const ScopePointer& scope, MarkedText& out);
  Flow execute_with(const Statement& statement, const ScopePointer& scope, MarkedText& out);
  void execute_call(const Statement& statement, const ScopePointer& scope, MarkedText& out);
  Value loop_items(const Statement& statement, const ScopePointer& scope);
  Value evaluate_with_block(const Statement& statement, const ScopePointer& scope);
  Value capture(const Block& block, const ScopePointer& scope);
  void bind(const Expression& target, const Value& value, Scope& scope);
  Value make_macro(const Statement& definition, const ScopePointer& scope);
  Value call_macro(const Statement& definition, const ScopePointer& home, const Arguments& arguments);
  Value make_namespace(const Arguments& arguments);

  Value evaluate(const Expression& expression, const Scope& scope);
  Value evaluate_comparison(const Expression& chain, const Scope& scope);
  static Value apply(const Expression& expression, List operands);
  static Arguments collect_arguments(const Expression& call, const List& operands);
  List evaluate_operands(const Expression& expression, const Scope& scope);

  // Namespaces can refer to each other in cycles, so values only point at them.
  std::deque<Namespace> namespaces_;
  Value block_text_;
  Location location_;  // Of the operation in progress.
  int depth_ = 0;
};

}  // namespace ruddle::jinja
