#include "text/grammar/number_range.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>
#include <tuple>

#include "text/grammar/json_syntax.h"

namespace ruddle::grammar {
namespace {

using Bound = NumberRange::Bound;

constexpr int kLowestPower = -340;  // Below every double.

int modulus_of(const std::optional<Decimal>& step) { return step ? std::stoi(step->digits) : 1; }

// What a 1 at this power of ten, which isn't below the step's last, leaves over when divided by the step.
int remainder_of_power(int power, const Decimal& step, int modulus) {
  int result = 1 % modulus;
  for (int left = power - step.exponent, square = 10; left > 0;
       left /= 2, square = square * square % modulus) {
    if (left % 2 == 1) result = result * square % modulus;
  }
  return result;
}

// Clients read a fraction as a double, so 0.99999999999999999 would not be below 1.
void make_inclusive(std::optional<Bound>& bound, double inward) {
  if (!bound || !bound->exclusive) return;
  const std::string text =
      fmt::format("{}0{}e{}", bound->value.negative ? "-" : "", bound->value.digits, bound->value.exponent);
  double value = 0;
  std::from_chars(text.data(), text.data() + text.size(), value);
  value = std::nextafter(value, inward);
  if (std::isfinite(value)) bound = {Decimal::parse(fmt::format("{}", value))};
}

// The unsigned numbers in a range, digit by digit from the left. A number's digits either still equal a
// bound's, or have left that bound behind for good.
class Magnitudes {
 public:
  Magnitudes(const NumberRange& range, bool integers, Rules& rules)
      : low_(*range.low), high_(range.high), step_(range.step), modulus_(modulus_of(step_)), rules_(rules) {
    const int first_power = high_ ? std::min(high_->value.top() + 1, 0) : 0;
    last_power_ = integers ? 0 : std::max(first_power - int{kMostDigits}, kLowestPower);
  }

  NodeId all() {
    const int low_top = std::max(low_.value.top(), 0);
    const int high_top = high_ ? std::max(high_->value.top(), 0) : std::numeric_limits<int>::max();
    std::vector<NodeId> lengths;
    for (int top = low_top; top <= std::min(high_top, std::max(low_top + 1, int{kMostDigits} - 1)); ++top) {
      lengths.push_back(digits({top, top == low_top, top == high_top, 0}, top > 0 ? 1 : 0));
    }
    return rules_.choice(lengths);
  }

 private:
  struct Place {
    int power;  // Of the next digit.
    bool on_low;
    bool on_high;
    int remainder;
    auto operator<=>(const Place&) const = default;
  };

  bool may_stop(const Place& place) const {
    const auto goes_on = [&](const Bound& bound) {
      return !bound.value.is_zero() && bound.value.exponent <= place.power;
    };
    return place.power < 0 && place.remainder == 0 && !(place.on_low && (low_.exclusive || goes_on(low_))) &&
           !(place.on_high && high_->exclusive && !goes_on(*high_));
  }

  NodeId digits(const Place& place, int least) {
    const auto [power, on_low, on_high, remainder] = place;
    int most = on_high ? high_->value.digit(power) : 9;
    if (step_ && power < step_->exponent) most = 0;
    const int weight = step_ ? remainder_of_power(power, *step_, modulus_) : 0;
    std::map<NodeId, ByteSet> digits_by_rest;
    for (int digit = std::max(least, on_low ? low_.value.digit(power) : 0); digit <= most; ++digit) {
      rules_.budget().spend(1);
      const Place next = {power - 1, on_low && digit == low_.value.digit(power),
                          on_high && digit == high_->value.digit(power),
                          (remainder + digit * weight) % modulus_};
      digits_by_rest[rest(next)].set('0' + digit);
    }
    std::vector<NodeId> options;
    options.reserve(digits_by_rest.size());
    for (const auto& [after, set] : digits_by_rest)
      options.push_back(rules_.sequence({rules_.bytes(set), after}));
    return rules_.choice(options);
  }

  NodeId rest(const Place& place) {
    if (const auto known = rests_.find(place); known != rests_.end()) return known->second;
    NodeId more = place.power >= last_power_ ? digits(place, 0) : kNever;
    if (place.power == -1) more = rules_.sequence({rules_.literal("."), more});
    return rests_[place] = rules_.choice({more, may_stop(place) ? kEmpty : kNever});
  }

  Bound low_;
  std::optional<Bound> high_;
  std::optional<Decimal> step_;
  int modulus_;
  int last_power_;
  Rules& rules_;
  std::map<Place, NodeId> rests_;
};

NodeId magnitudes(NumberRange range, bool with_zero, bool integers, Rules& rules) {
  range.raise_low({{}, !with_zero});
  return range.has_crossed_bounds() ? kNever : Magnitudes(range, integers, rules).all();
}

}  // namespace

Decimal Decimal::parse(std::string_view json_number) {
  Decimal number = {.negative = json_number.starts_with('-')};
  const size_t mark = std::min(json_number.find_first_of("eE"), json_number.size());
  for (const char digit : json_number.substr(mark)) {
    if (digit >= '0' && digit <= '9')
      number.exponent = std::min(number.exponent * 10 + digit - '0', 100'000'000);
  }
  if (json_number.find('-', mark) != std::string_view::npos) number.exponent = -number.exponent;
  bool in_fraction = false;
  for (const char digit : json_number.substr(0, mark)) {
    if (digit == '.') in_fraction = true;
    if (digit == '.' || digit == '-') continue;
    if (digit != '0' || !number.digits.empty()) number.digits += digit;
    number.exponent -= in_fraction ? 1 : 0;
  }
  for (; number.digits.ends_with('0'); ++number.exponent) number.digits.pop_back();
  return number.is_zero() ? Decimal{} : number;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  if (negative != other.negative) return other.negative <=> negative;
  const auto size = [](const Decimal& number) {
    return std::tuple(!number.is_zero(), number.top(), std::string_view(number.digits));
  };
  return negative ? size(other) <=> size(*this) : size(*this) <=> size(other);
}

void NumberRange::raise_low(const Bound& bound) {
  if (!low || bound.value > low->value || (bound.value == low->value && bound.exclusive)) low = bound;
}

void NumberRange::lower_high(const Bound& bound) {
  if (!high || bound.value < high->value || (bound.value == high->value && bound.exclusive)) high = bound;
}

bool NumberRange::has_crossed_bounds() const {
  return low && high &&
         (low->exclusive || high->exclusive ? low->value >= high->value : low->value > high->value);
}

bool NumberRange::contains(const Decimal& number) const {
  if (NumberRange{low, Bound{number}}.has_crossed_bounds() ||
      NumberRange{Bound{number}, high}.has_crossed_bounds())
    return false;
  if (!step || number.is_zero()) return true;
  const int modulus = modulus_of(step);
  int remainder = 0;
  for (const char digit : number.digits) remainder = (remainder * 10 + digit - '0') % modulus;
  return number.exponent >= step->exponent &&
         remainder * remainder_of_power(number.exponent, *step, modulus) % modulus == 0;
}

NodeId numbers_in(NumberRange range, bool integers, Rules& rules) {
  if (range.is_open()) return JsonSyntax(rules).any_number(integers);
  if (!integers) {
    make_inclusive(range.low, HUGE_VAL);
    make_inclusive(range.high, -HUGE_VAL);
  }
  const auto mirror = [](const std::optional<Bound>& bound) {
    return bound ? std::optional(Bound{-bound->value, bound->exclusive}) : std::nullopt;
  };
  const NodeId negative =
      magnitudes({mirror(range.high), mirror(range.low), range.step}, false, integers, rules);
  return rules.choice(
      {magnitudes(range, true, integers, rules), rules.sequence({rules.literal("-"), negative})});
}

}  // namespace ruddle::grammar
