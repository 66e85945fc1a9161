//! Starting a library, once.

use std::path::Path;

use doorbell::{AgentId, Error, ErrorKind, Result, Status};
use hsa_sys::*;

use super::calls::{Agent, Pool, Session};
use super::events;
use crate::driver;
use crate::library::Library;
use crate::lock::{Mutex, lock};
use crate::logic::failure::Queues;

/// A library is started once and stays so until the process ends. ROCr cannot take an event
/// handler back, and shutting it down from one of its own callbacks would hang.
static SESSIONS: Mutex<Vec<&'static Session>> = Mutex::new(Vec::new());

const START: &str = "start the HSA runtime";

impl Session {
    #[track_caller]
    pub(crate) fn of(library: &Library) -> Result<&'static Self> {
        let mut sessions = lock(&SESSIONS);
        if let Some(session) = sessions.iter().find(|s| s.library.path == library.path) {
            return Ok(session);
        }
        let hsa = library.functions.clone();
        // SAFETY: it takes no arguments and may be called at any time.
        let status = unsafe { (hsa.hsa_init)() };
        if status != HSA_STATUS_SUCCESS {
            let (kind, cause) = match library.drop_in {
                true => (ErrorKind::Other, "the simulator did not start"),
                false => driver::diagnose(Path::new("/")),
            };
            let message = format!("{} is loaded, but {cause}", library.path.display());
            return Err(Error::new(kind, START, message).with_status(Status(status)));
        }
        let session = Self::start(library);
        match session {
            Ok(session) => sessions.push(session),
            // SAFETY: this undoes our `hsa_init`, and no handle has been given out.
            Err(_) => _ = unsafe { (hsa.hsa_shut_down)() },
        }
        session
    }

    #[track_caller]
    fn start(library: &Library) -> Result<&'static Self> {
        let mut session = Self {
            library: library.clone(),
            hsa: library.functions.clone(),
            agents: Vec::new(),
            pools: Vec::new(),
            ticks_per_second: 0,
            queues: Queues::new(),
            signals: Mutex::default(),
            held_copies: 0.into(),
        };
        let hsa = &*library.functions;
        session.ticks_per_second = session.system_attribute(HSA_SYSTEM_INFO_TIMESTAMP_FREQUENCY)?;
        // SAFETY: `list` provides a matching callback and data.
        let agents =
            session.list(START, |visit, data| unsafe { (hsa.hsa_iterate_agents)(visit, data) })?;
        for (raw, owner) in agents.into_iter().zip((0..).map(AgentId)) {
            // An agent that does not answer stays listed; asking about it gives the error.
            let device = session.agent_attribute(raw, HSA_AGENT_INFO_DEVICE).ok();
            session.agents.push(Agent { raw, device });
            // SAFETY: as above, and the agent is the library's own.
            let pools = session.list(START, |visit, data| unsafe {
                (hsa.hsa_amd_agent_iterate_memory_pools)(raw, visit, data)
            });
            session.pools.extend(pools.into_iter().flatten().map(|raw| Pool { raw, owner }));
        }

        let session: &'static Self = Box::leak(Box::new(session));
        // SAFETY: the handler expects a session, and this one is never freed.
        let status = unsafe {
            (hsa.hsa_amd_register_system_event_handler)(
                Some(events::on_system_event),
                session.as_data(),
            )
        };
        session.check(START, status)?;
        Ok(session)
    }
}
