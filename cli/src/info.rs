//! `doorbell info`: agents, pools and peers.

mod text;

use std::process::ExitCode;

use doorbell::info::{AgentInfo, AgentKind, Extension, PoolAccess, PoolInfo, SystemInfo};
use doorbell::{AgentId, Backend, Capability, Runtime, discovery};
use serde::Serialize;

use crate::backend::{BackendOptions, Task};
use crate::failure::{Outcome, print};
use crate::output::{print_json, print_lines};

/// Describe the agents, their memory pools and each GPU's peers
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  doorbell info --device mi300x --gpus 2
  doorbell info --backend real --format json
  doorbell info --format header >> test.log")]
pub(crate) struct Options {
    #[command(flatten)]
    backend: BackendOptions,

    /// How to print it
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// For people
    Text,
    /// For programs
    Json,
    /// A line for each GPU, to head a log
    Header,
}

pub(crate) fn run(options: &Options) -> Outcome {
    options.backend.run(options)
}

impl Task for Options {
    fn run(&self, runtime: &impl Runtime, description: &str) -> Outcome {
        match self.format {
            Format::Text => print_lines(text::lines(&Machine::of(runtime)?, description))?,
            Format::Json => print_json(1, &Machine::of(runtime)?)?,
            Format::Header => print(&discovery::log_header(runtime))?,
        }
        Ok(ExitCode::SUCCESS)
    }
}

#[derive(Serialize)]
struct Machine {
    backend: Backend,
    system: System,
    agents: Vec<Agent>,
}

#[derive(Serialize)]
struct System {
    #[serde(flatten)]
    info: SystemInfo,
    extension_names: Vec<String>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Agent {
    Started(Box<Started>),
    Failed { id: AgentId, error: String },
}

#[derive(Serialize)]
struct Started {
    #[serde(flatten)]
    info: AgentInfo,
    extension_names: Vec<String>,
    capabilities: Vec<Capability>,
    peers: Vec<AgentId>,
    pools: Vec<Pool>,
}

#[derive(Serialize)]
struct Pool {
    #[serde(flatten)]
    info: PoolInfo,
    access: Vec<Access>,
}

#[derive(Serialize)]
struct Access {
    agent: AgentId,
    access: PoolAccess,
}

impl Machine {
    fn of(runtime: &impl Runtime) -> doorbell::Result<Self> {
        let info = runtime.system_info()?;
        let agents = runtime.agents().into_iter().map(|id| match Started::of(runtime, id) {
            Ok(agent) => Agent::Started(Box::new(agent)),
            Err(error) => Agent::Failed { id, error: error.message().into() },
        });
        Ok(Self {
            backend: runtime.backend(),
            system: System { extension_names: names(&info.extensions), info },
            agents: agents.collect(),
        })
    }
}

impl Started {
    fn of(runtime: &impl Runtime, id: AgentId) -> doorbell::Result<Self> {
        let info = runtime.agent_info(id)?;
        let is_gpu = info.kind == AgentKind::Gpu;
        let pools = runtime.pools(id)?.into_iter().map(|info| {
            // An agent that failed to start has its own entry, which says why.
            let access = runtime.agents().into_iter().filter_map(|agent| {
                Some(Access { agent, access: runtime.pool_access(agent, info.id).ok()? })
            });
            Pool { access: access.collect(), info }
        });
        let capabilities = Capability::ALL.iter().copied();
        Ok(Self {
            extension_names: names(&info.extensions),
            capabilities: capabilities.filter(|&it| is_gpu && runtime.supports(id, it)).collect(),
            peers: if is_gpu { discovery::peers(runtime, id)? } else { Vec::new() },
            pools: pools.collect(),
            info,
        })
    }
}

fn names(extensions: &[Extension]) -> Vec<String> {
    extensions.iter().map(Extension::to_string).collect()
}

/// What a pool is for, in a word or two.
pub(crate) fn pool_kind(pool: &PoolInfo) -> String {
    match pool.flags {
        flags if flags.kernarg => "kernarg".into(),
        flags if flags.extended_scope => "extended fine".into(),
        flags if flags.fine_grained => "fine".into(),
        flags if flags.coarse_grained => "coarse".into(),
        _ => format!("{:?}", pool.segment).to_lowercase(),
    }
}
