//! Finding agents, pools and peers on any backend.

use std::fmt::Write;

use crate::info::{AgentInfo, AgentKind, PoolAccess, PoolInfo, PoolKind};
use crate::{AgentId, Error, ErrorKind, Result, Runtime};

/// The agents of one kind that started.
pub fn agents_of_kind(runtime: &impl Runtime, kind: AgentKind) -> Vec<AgentInfo> {
    let started = runtime.agents().into_iter().filter_map(|id| runtime.agent_info(id).ok());
    started.filter(|agent| agent.kind == kind).collect()
}

/// The first CPU.
#[track_caller]
pub fn first_cpu(runtime: &impl Runtime) -> Result<AgentInfo> {
    first(runtime, AgentKind::Cpu, "find a CPU", ErrorKind::Other)
}

/// The first GPU that started.
///
/// # Errors
/// Why the first agent failed to start if one did, and otherwise [`ErrorKind::NoGpu`].
#[track_caller]
pub fn first_gpu(runtime: &impl Runtime) -> Result<AgentInfo> {
    first(runtime, AgentKind::Gpu, "find a GPU", ErrorKind::NoGpu)
}

#[track_caller]
fn first(
    runtime: &impl Runtime,
    kind: AgentKind,
    operation: &'static str,
    if_none: ErrorKind,
) -> Result<AgentInfo> {
    let mut failure = None;
    for id in runtime.agents() {
        match runtime.agent_info(id) {
            Ok(agent) if agent.kind == kind => return Ok(agent),
            Ok(_) => {}
            Err(error) => failure = failure.or(Some(error)),
        }
    }
    Err(match failure {
        Some(error) => error,
        None => Error::new(if_none, operation, "the runtime lists none"),
    })
}

/// An agent's first pool of a kind. A GPU owns no kernarg pool: ask the CPU.
#[track_caller]
pub fn pool(runtime: &impl Runtime, owner: AgentId, kind: PoolKind) -> Result<PoolInfo> {
    match runtime.pools(owner)?.into_iter().find(|pool| pool.is(kind)) {
        Some(pool) => Ok(pool),
        None => Err(Error::new(
            ErrorKind::Unsupported,
            "find a pool",
            format!("{owner} owns no pool of kind {kind:?}"),
        )),
    }
}

/// The other GPUs whose memory `gpu` can be granted.
#[track_caller]
pub fn peers(runtime: &impl Runtime, gpu: AgentId) -> Result<Vec<AgentId>> {
    let mut peers = Vec::new();
    for other in agents_of_kind(runtime, AgentKind::Gpu) {
        if other.id != gpu {
            let memory = pool(runtime, other.id, PoolKind::Coarse)?;
            if runtime.pool_access(gpu, memory.id)? != PoolAccess::Never {
                peers.push(other.id);
            }
        }
    }
    Ok(peers)
}

/// A line for the number of GPUs and a line for each, to head a log.
///
/// A device that failed to start is counted, and its line gives the reason.
///
/// ```
/// let header = doorbell::discovery::log_header(&doorbell_sim::Sim::new());
/// assert_eq!(
///     header,
///     "info,gpu,engine,hsa device count:1\n\
///      info,gpu,engine,0,name:gfx90a,driver_version:1.1,binary_kernels:enabled\n"
/// );
/// ```
pub fn log_header(runtime: &impl Runtime) -> String {
    const PREFIX: &str = "info,gpu,engine";
    let field = |text: &str| text.replace(|c: char| c == ',' || c.is_control(), " ");
    let gpus: Vec<_> = (runtime.agents().into_iter().map(|id| runtime.agent_info(id)))
        .filter(|agent| agent.as_ref().map_or(true, |agent| agent.kind == AgentKind::Gpu))
        .collect();
    let mut text = format!("{PREFIX},hsa device count:{}\n", gpus.len());
    if gpus.is_empty() {
        text += &format!("{PREFIX},no devices available\n");
    }
    for (index, gpu) in gpus.iter().enumerate() {
        let line = match gpu {
            Ok(gpu) => {
                let (name, (major, minor)) = (field(&gpu.name), gpu.version);
                let binary = if gpu.kernel_dispatch { "enabled" } else { "disabled" };
                format!("name:{name},driver_version:{major}.{minor},binary_kernels:{binary}")
            }
            Err(error) => format!("error:{}", field(error.message())),
        };
        writeln!(text, "{PREFIX},{index},{line}").expect("a String accepts any text");
    }
    text
}
