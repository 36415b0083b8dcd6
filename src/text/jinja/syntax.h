// A parsed template.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "text/jinja/location.h"
#include "text/jinja/value.h"

namespace ruddle::jinja {

struct Expression {
  enum class Kind {
    kConstant,     // `constant`
    kVariable,     // `name`
    kList,         // the items
    kTuple,        // the items
    kDict,         // key, value, key, value...
    kAttribute,    // the object; `name`
    kItem,         // the object, the key
    kSlice,        // the object, start, stop, step
    kCall,         // the function, its arguments
    kFilter,       // the input, the arguments; `name`
    kTest,         // the input, the arguments; `name`
    kNot,          // the operand
    kAnd,          // left, right
    kOr,           // left, right
    kArithmetic,   // left, right; the symbol in `name`
    kComparison,   // a chain of operands; the symbols between them in `labels`
    kConditional,  // the condition, the value if true, the value if false
    kBlockText,    // The output of the block that a filter or a set statement encloses.
  };

  Kind kind = Kind::kConstant;
  Location location;
  std::vector<Expression> operands;  // As listed for each kind.
  std::string name;
  // For calls, filters and tests, one for each argument: its keyword, "*", "**", or nothing.
  std::vector<std::string> labels;
  Value constant;
  int height = 1;
};

struct Statement;
using Block = std::vector<Statement>;

struct Parameter {
  std::string name;
  std::optional<Expression> fallback;
};

struct Statement {
  enum class Kind {
    kOutput,  // expressions: the value
    kIf,      // expressions: the conditions; blocks: one for each, and maybe one for else
    kFor,     // expressions: the target, the items, maybe a condition; blocks: the body, maybe one for else
    kSet,     // expressions: the target, the value; blocks: the one that kBlockText stands for, if any
    kFilter,  // expressions: the value; blocks: the one that kBlockText stands for
    kWith,    // expressions: target, value, target, value...; blocks: the body
    kMacro,   // `name`, `parameters`; blocks: the body
    kCall,    // expressions: the call; `parameters` and blocks: those of `caller`
    kBreak,
    kContinue,
  };

  Kind kind = Kind::kOutput;
  Location location;
  std::vector<Expression> expressions;
  std::vector<Block> blocks;
  std::string name;
  std::vector<Parameter> parameters;
};

}  // namespace ruddle::jinja
