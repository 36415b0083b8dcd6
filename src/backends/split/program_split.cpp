#include "backends/split/program_split.h"

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"

namespace ruddle {
namespace {

class Splitter {
 public:
  explicit Splitter(const Program& program) : program_(program), contents_(program.buffers.size()) {}

  ProgramSplit split() && {
    for (const Op& op : program_.ops) add(op);
    return std::move(split_);
  }

 private:
  // Of a buffer.
  struct Content {
    std::set<int> holders;  // The shares that have its latest values.
    int writer = 0;
    int layer = 0;  // That wrote it.
  };

  int share_of(int device) {
    std::vector<ProgramSplit::Share>& shares = split_.shares;
    const auto found = std::ranges::find(shares, device, &ProgramSplit::Share::device);
    if (found != shares.end()) return static_cast<int>(found - shares.begin());
    shares.push_back({device, {.buffers = program_.buffers, .ropes = program_.ropes}});
    for (Buffer& buffer : shares.back().program.buffers) buffer.width = 1;  // Until it is used.
    return static_cast<int>(shares.size()) - 1;
  }

  void renumber_cache_layer(int share, int& cache_layer) {
    std::vector<CacheLayer>& own = split_.shares[share].program.cache_layers;
    const auto [entry, is_new] = cache_layers_.try_emplace(cache_layer, share, static_cast<int>(own.size()));
    RUDDLE_INVARIANT(entry->second.first == share);
    if (is_new) own.push_back(program_.cache_layers[cache_layer]);
    cache_layer = entry->second.second;
  }

  void read(int share, BufferId buffer) {
    Content& content = contents_[buffer];
    if (!content.holders.empty() && content.holders.insert(share).second)
      split_.turns.back().passes.push_back({content.writer, buffer});
    use(share, buffer);
  }

  void write(int share, BufferId buffer, int layer) {
    contents_[buffer] = {{share}, share, layer};
    use(share, buffer);
  }

  void use(int share, BufferId buffer) {
    split_.shares[share].program.buffers[buffer] = program_.buffers[buffer];
  }

  void add(Op op) {
    const int share = share_of(op.device);
    std::vector<Op>& ops = split_.shares[share].program.ops;
    const auto index = static_cast<int>(ops.size());
    if (split_.turns.empty() || split_.turns.back().share != share) split_.turns.push_back({share, index});
    split_.turns.back().end = index + 1;

    BufferUse buffers = buffer_use(op);
    if (const auto part = buffers.fills_part_of; part && contents_[*part].layer == op.layer)
      buffers.reads.push_back(*part);
    if (buffers.adds_to) buffers.reads.push_back(*buffers.adds_to);
    for (const auto& changed : {buffers.adds_to, buffers.fills_part_of}) {
      if (changed) buffers.writes.push_back(*changed);
    }
    for (const BufferId buffer : buffers.reads) read(share, buffer);
    for (const BufferId buffer : buffers.writes) write(share, buffer, op.layer);

    if (auto* store = std::get_if<RopeStore>(&op.kind)) renumber_cache_layer(share, store->cache_layer);
    if (auto* attention = std::get_if<Attention>(&op.kind))
      renumber_cache_layer(share, attention->cache_layer);
    ops.push_back(std::move(op));
  }

  const Program& program_;
  ProgramSplit split_;
  std::vector<Content> contents_;
  std::map<int, std::pair<int, int>> cache_layers_;  // Each one's share, and its index there.
};

}  // namespace

ProgramSplit split_program(const Program& program) { return Splitter(program).split(); }

}  // namespace ruddle
