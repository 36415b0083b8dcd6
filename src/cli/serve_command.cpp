#include "base/log.h"
#include "cli/commands.h"
#include "cli/http_flags.h"
#include "cli/model_catalog.h"
#include "cli/rank_role.h"
#include "cluster/job.h"
#include "server/http_server.h"
#include "server/router.h"
#include "server/single_model.h"

namespace ruddle::cli {
namespace {

// Long enough for a supervisor to see /health fail, and for clients to read the reason.
constexpr float kSecondsAfterFailure = 5;

// The port is taken, but clients wait there until start().
class Endpoint {
 public:
  Endpoint(const HttpFlags& network, server::ServedModels& models)
      : Endpoint(network, network.access_rules(), models) {}

  server::HttpServer& http() const { return *http_; }

  // An engine tells of a failure from its own thread, perhaps while the server is being taken down.
  server::FailureHandler failure_handler() const {
    return [weak = std::weak_ptr(http_)](const std::string& reason) {
      log_warning("the model has stopped working, so the server ends in {} s: {}", kSecondsAfterFailure,
                  reason);
      if (const auto running = weak.lock()) running->drain_after(kSecondsAfterFailure);
    };
  }

  void serve_until_drained() const {
    log_info("ready at {}", http_->url());
    http_->wait();
  }

 private:
  Endpoint(const HttpFlags& network, const server::AccessRules& access, server::ServedModels& models)
      : router_(server::all_routes(!network.no_page), access, models),
        http_(std::make_shared<server::HttpServer>(network.http, router_)) {
    if (!http_->is_loopback() && access.api_keys.empty())
      log_warning("anyone who can reach {} may use the model; --api-key restricts that", http_->url());
  }

  server::Router router_;
  const std::shared_ptr<server::HttpServer> http_;
};

void serve_one(ServingFlags& flags, const HttpFlags& network, float rank_timeout) {
  flags.settle();
  if (join_ranks(flags.model, rank_timeout) == RankRole::kHasLent) return;
  server::SingleModel models;
  const Endpoint endpoint(network, models);
  // Choosing a device forks and sets variables, so no thread may start before it.
  PlacedModel placed = flags.model.place(flags.model.open_model());
  endpoint.http().start();
  const std::shared_ptr model = flags.load(std::move(placed), endpoint.failure_handler());
  endpoint.http().drain_on_signals();
  if (flags.model.job) cluster::Job::allow_draining();
  models.set(model);
  if (model->chat_format) {
    log_info("tool calls use the {} format", model->chat_format->name_of_call_format());
  } else if (model->model.program().pooling == Pooling::kNone) {
    log_warning("the model has no chat template; chat needs --chat-template-file");
  }
  endpoint.serve_until_drained();
  if (const std::optional<std::string> reason = model->engine.failure()) fail("{}", *reason);
}

void serve_several(ModelCatalog& catalog, const server::PoolOptions& options, const HttpFlags& network) {
  const std::vector<server::ModelListing> offered = catalog.scan();
  if (offered.empty())
    fail_usage("no model was given or found; try `ruddle serve MODEL`, or `ruddle pull hf:owner/repo`");
  catalog.warn_of_unmatched(offered);
  server::ModelPool models(catalog, options);
  const Endpoint endpoint(network, models);
  // Only a process's first search for GPUs forks and sets variables, so it comes before any thread.
  if (catalog.may_use_a_gpu()) gpu::survey_gpus();
  models.start(endpoint.failure_handler());
  endpoint.http().start();
  for (const server::ModelListing& model : offered) {
    log_info("offering {}", printable(model.name, 400));
    if (catalog.loads_on_startup(model)) models.preload(model.name);
  }
  endpoint.http().drain_on_signals();
  endpoint.serve_until_drained();
  if (const std::optional<std::string> reason = models.failure()) fail("{}", *reason);
}

}  // namespace

void serve_command(CommandLine& line) {
  ServingFlags flags;
  CatalogFlags choice;
  HttpFlags network;
  flags.add_to(line);
  choice.add_to(line);
  network.add_to(line);
  float rank_timeout = 30;
  line.add("--rank-timeout", rank_timeout, SecondsWithin{1},
           "Under mpirun, seconds of silence after which a rank counts as lost (default 30)");
  line.parse();
  if (choice.is_single(flags)) return serve_one(flags, network, rank_timeout);
  if (cluster::Job::is_launched()) fail_usage("the ranks of mpirun serve one model; name just one, with -m");
  ModelCatalog catalog(choice, flags.aliases, line.given());
  serve_several(catalog, choice.pool, network);
}

}  // namespace ruddle::cli
