//! Starts and stops a simulator, and passes on what it finds.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, Weak};

use doorbell::info::PoolInfo;
use doorbell::{AgentId, PoolId};
use doorbell_kfd::Driver;
use doorbell_sim::internal::stream::CallEvent;
use doorbell_sim::internal::{Client, DetectorNews, Machine, PageFault, Site, Traced, WorkName};
use doorbell_sim::{Checks, Finding, Frame, Hazard, Severity};
use hsa_sys::*;

use super::tables::Tables;
use super::visible;
use crate::base::abi::{Refusal, Result};
use crate::base::handles::{CPU, Handles, Kind, agent_handle};
use crate::base::sanitizer::Sanitizer;
use crate::base::sites::{self, Call};
use crate::base::{is_behind_driver, lock, say};
use crate::session::reporter::{Reporter, Sent};
use crate::session::{Record, Session, Settings, current_test};
use crate::{clients, report};

/// Enough for a typical test, at a cost of a few milliseconds.
const EARLY_CALLS: u32 = 1024;

pub(crate) struct Runtime {
    pub(crate) machine: Arc<Machine>,
    /// Present if the program runs on a real ROCr.
    pub(crate) driver: Option<Arc<Driver>>,
    /// The agents that the program is shown, in order.
    pub(crate) visible: Vec<AgentId>,
    pub(crate) handles: Handles,
    pub(crate) reporter: &'static Reporter,
    pub(crate) settings: Settings,
    /// The copies that the program has asked of HIP, once HIP is traced.
    pub(crate) traced_copies: OnceLock<AtomicU64>,
    /// How many more frequent calls may have their whole stack taken.
    early_calls: AtomicU32,
    hooks: Arc<Listener>,
    tables: Mutex<Tables>,
    /// It has one more owner for each thread that HIP has in a timed wait.
    hip_waiters: Arc<()>,
}

impl Runtime {
    pub(crate) fn start(
        reporter: &'static Reporter,
        epoch: u64,
    ) -> std::result::Result<Arc<Self>, String> {
        let mut settings = reporter.settings()?;
        reporter.claim_vitals()?;
        let has_unified_memory = settings.follow_xnack();
        let Settings { trap_stores, keep_going, show_known, .. } = settings;
        let sanitizer = Sanitizer::find();
        sanitizer
            .zip(reporter.session())
            .inspect(|(it, session)| it.report_to(&session.sanitizer_prefix()));
        let hooks = Arc::new(Listener {
            reporter,
            trap_stores,
            keep_going,
            show_known,
            has_unified_memory,
            has_faulted: AtomicBool::new(false),
            sent: Mutex::default(),
            runtime: Mutex::default(),
            hip_devices: OnceLock::new(),
        });
        let trace = reporter.session().filter(|_| settings.trace).map(Session::new_trace);
        let machine = settings.builder().and_then(|mut builder| {
            if let Some(path) = &trace {
                builder = builder.trace(path);
            }
            doorbell_sim::internal::start_machine(builder, Some(hooks.clone()), is_behind_driver())
        });
        let machine = machine.map_err(|error| error.message().to_owned())?;
        let (handles, tables) = (Handles::new(epoch), Mutex::default());
        let visible = visible::agents(&machine);
        let early_calls = AtomicU32::new(EARLY_CALLS);
        let runtime = Arc::new(Self {
            driver: is_behind_driver().then(|| Driver::new(machine.clone(), rocrs_debug_list())),
            machine,
            visible,
            handles,
            reporter,
            settings,
            traced_copies: OnceLock::new(),
            early_calls,
            hooks,
            tables,
            hip_waiters: Arc::default(),
        });
        *lock(&runtime.hooks.runtime) = Arc::downgrade(&runtime);
        let command = std::env::args_os().map(|word| word.to_string_lossy().into_owned());
        reporter.record(&Record::Started(command.collect()));
        if let Some(path) = trace {
            reporter.record(&Record::Tracing(path));
        }
        Ok(runtime)
    }

    pub(crate) fn stop(&self, call: Call) {
        self.machine.results.check_teardown(self.stack(call));
        self.machine.stop();
        self.hooks.set_kernels_pending(false);
        self.conclude();
    }

    pub(crate) fn report_unread_errors(&self) {
        self.machine.streams.tell_call(Site::Unknown, CallEvent::TestEnded);
    }

    /// Brings out what a test has caused, before another is blamed for it.
    pub(crate) fn end_test(&self) {
        self.machine.results.settle();
        self.report_unread_errors();
        self.flush();
    }

    /// Lets the kernels of a process that is ending run to their ends, unless `--timeout` passes.
    /// Says whether one is left that may be waiting for the host.
    pub(crate) fn let_kernels_run(&self) -> bool {
        let session = self.reporter.session();
        self.machine.results.settle_until(&|| session.is_some_and(Session::wants_diagnosis))
    }

    /// Stops the kernels that have not ended. They were not fully checked, so the run fails.
    pub(crate) fn abandon_kernels(&self) {
        for kernel in self.machine.results.abandon_kernels() {
            if !self.reporter.record(&Record::Unfinished(kernel.clone())) {
                say(format_args!("the process is ending, and {kernel}"));
            }
        }
        self.flush();
        self.hooks.set_kernels_pending(false);
    }

    /// The last report, at shut-down or at an exit without one.
    pub(crate) fn conclude(&self) {
        self.machine.streams.tell_call(Site::Unknown, CallEvent::ProgramEnded);
        if self.settings.leaks {
            // HIP never releases what it holds itself, and the program's own calls say more.
            let is_hips = self.hooks.hip_devices.get().is_some();
            self.machine.results.check_leaks(|site| !is_hips || sites::is_direct(site));
        }
        self.flush();
        self.reporter.record(&Record::Stopped);
    }

    /// Tells `doorbell run` whatever it has not heard yet.
    pub(crate) fn flush(&self) {
        if self.reporter.session().is_none() {
            return;
        }
        let (findings, summary) = (self.machine.results.findings(), self.machine.results.summary());
        let mut sent = lock(&self.hooks.sent);
        findings.iter().for_each(|finding| sent.finding(self.reporter, finding));
        sent.work(self.reporter, summary, self.traced_copies.get().map(|it| it.load(Relaxed)));
    }

    /// Ends the process as ROCr does after an error that nobody handles.
    pub(crate) fn abort(&self, reason: &str) -> ! {
        self.flush();
        say(format_args!("aborting, as ROCr would: {reason}"));
        std::process::abort()
    }

    pub(crate) fn is_checking(&self) -> bool {
        self.settings.checks != Checks::Off
    }

    pub(crate) fn has_unified_memory(&self) -> bool {
        self.hooks.has_unified_memory
    }

    pub(crate) fn tables(&self) -> MutexGuard<'_, Tables> {
        lock(&self.tables)
    }

    /// HIP starts such a wait again whenever it runs out, so it is as good as endless.
    pub(crate) fn count_hip_waiter(&self) -> Arc<()> {
        self.hip_waiters.clone()
    }

    /// How many threads are in a wait that only the device or another thread can end.
    pub(crate) fn blocked_threads(&self) -> usize {
        self.machine.waits.blocked_threads() + Arc::strong_count(&self.hip_waiters) - 1
    }

    /// From now on findings use HIP's words.
    pub(crate) fn speak_of_hip(&self) {
        self.hooks.hip_devices.get_or_init(|| visible::hip_devices(&self.visible));
    }

    /// The number that HIP gives this GPU.
    pub(crate) fn hip_number(&self, gpu: AgentId) -> Option<u32> {
        self.hooks.device_number(gpu)
    }

    /// The site of a frequent call. A busy program's own calls soon get no more than the caller.
    #[inline]
    pub(crate) fn site(&self, call: Call) -> Site {
        let is_early =
            || self.early_calls.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok();
        if self.settings.checks != Checks::Off && (call.is_from_library() || is_early()) {
            call.stack()
        } else {
            call.caller()
        }
    }

    /// The site of any other call.
    pub(crate) fn stack(&self, call: Call) -> Site {
        if self.settings.checks == Checks::Off { call.caller() } else { call.stack() }
    }

    /// Reports a call that the simulator cannot serve, and gives the status for it.
    pub(crate) fn unsupported(&self, call: Call, feature: &str) -> Refusal {
        let message = format!("`{}` was called, and the simulator has no {feature}", call.function);
        self.machine.state.findings.report(call.finding(Hazard::Unsupported, message));
        Refusal(HSA_STATUS_ERROR_NOT_SUPPORTED)
    }

    /// Reports a copy that has `count` dependencies, where ROCr has room for `most`.
    pub(crate) fn too_many_dependencies(&self, call: Call, count: usize, most: usize) {
        if self.settings.checks != Checks::Off {
            let message = format!("a copy has {count} dependencies, and ROCr has room for {most}");
            self.machine.state.findings.report(call.finding(Hazard::TooManyDependencies, message));
        }
    }

    pub(crate) fn agent(&self, agent: hsa_agent_t) -> Result<AgentId> {
        let number = Handles::SHARED.number(Kind::Agent, agent.handle)?;
        self.machine
            .state
            .topology
            .agents()
            .find(|id| u64::from(id.0) == number)
            .ok_or(Kind::Agent.invalid())
    }

    /// Refuses the CPU as well.
    pub(crate) fn gpu(&self, agent: hsa_agent_t) -> Result<AgentId> {
        Some(self.agent(agent)?).filter(|&agent| agent != CPU).ok_or(Kind::Agent.invalid())
    }

    pub(crate) fn agents(&self, agents: &[hsa_agent_t]) -> Result<Vec<AgentId>> {
        agents.iter().map(|&agent| self.agent(agent)).collect()
    }

    pub(crate) fn pool(&self, pool: hsa_amd_memory_pool_t) -> Result<&PoolInfo> {
        let number = Handles::SHARED.number(Kind::Pool, pool.handle)?;
        Ok(self
            .machine
            .state
            .topology
            .pool(PoolId(number.try_into().map_err(|_| Kind::Pool.invalid())?))?)
    }

    pub(crate) fn region(&self, hsa_region_t { handle }: hsa_region_t) -> Result<&PoolInfo> {
        let pool = self.pool(hsa_amd_memory_pool_t { handle });
        pool.map_err(|_| Refusal(HSA_STATUS_ERROR_INVALID_REGION))
    }
}

/// The address of the list of code objects that the process's ROCr keeps for debuggers, or 0.
fn rocrs_debug_list() -> u64 {
    // SAFETY: both names are C strings, and `NOLOAD` runs no code. The handle keeps ROCr loaded.
    unsafe {
        let rocr =
            libc::dlopen(c"libhsa-runtime64.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(rocr, c"_amdgpu_r_debug".as_ptr()) as u64
    }
}

/// What the machine calls back.
struct Listener {
    reporter: &'static Reporter,
    trap_stores: bool,
    keep_going: bool,
    show_known: bool,
    has_unified_memory: bool,
    has_faulted: AtomicBool,
    sent: Mutex<Sent>,
    runtime: Mutex<Weak<Runtime>>,
    /// The GPUs in HIP's order, once the program is known to be HIP's.
    hip_devices: OnceLock<Vec<AgentId>>,
}

impl Client for Listener {
    fn frames(&self, site: Site) -> Vec<Frame> {
        sites::frames(site)
    }

    fn site_of(&self, stack: &[u64], traced: Option<Traced>) -> Site {
        sites::of_access(stack, traced)
    }

    fn work_name(&self, site: Traced) -> Option<WorkName> {
        sites::hip_call(site)
    }

    fn device_number(&self, gpu: AgentId) -> Option<u32> {
        self.hip_devices.get()?.iter().position(|&it| it == gpu).map(|it| it as u32)
    }

    fn annotate(&self, finding: &mut Finding) {
        report::advice::add(finding, self.hip_devices.get().is_some());
        finding.test = current_test::name();
        if let Some(known) = report::known::known_fault(finding) {
            finding.severity = Severity::Warning;
            finding.advice = Some(format!("this is ROCm's own fault: {}", known.description));
        }
    }

    fn excuses(&self, finding: &Finding) -> bool {
        let known = report::known::known_fault(finding).filter(|_| !self.show_known);
        known
            .inspect(|it| {
                lock(&self.sent).known_fault(self.reporter, it.description, finding.count)
            })
            .is_some()
    }

    fn has_unified_memory(&self) -> bool {
        self.has_unified_memory
    }

    fn finding(&self, finding: &Finding) {
        lock(&self.sent).finding(self.reporter, finding);
    }

    fn first_dispatch(&self, kernel: &str) {
        lock(&self.sent).first_dispatch(self.reporter, kernel);
    }

    fn set_kernels_pending(&self, are_pending: bool) {
        self.reporter.vitals().inspect(|(_, vitals)| vitals.set_pending_kernel(are_pending));
    }

    fn returns_queue_errors(&self, created: Site) -> bool {
        clients::is_from_rust_backend(created)
    }

    fn page_fault(&self, fault: &PageFault) {
        let Some(runtime) = lock(&self.runtime).upgrade() else { return };
        if self.has_faulted.swap(true, Relaxed) {
            return say(format_args!(
                "no handler is told of this page fault, since ROCr reports only the first: {}",
                fault.error.message()
            ));
        }
        let memory_fault = hsa_amd_gpu_memory_fault_info_t {
            agent: agent_handle(fault.agent),
            virtual_address: fault.address.0,
            fault_reason_mask: match fault.read_only {
                true => HSA_AMD_MEMORY_FAULT_READ_ONLY,
                false => HSA_AMD_MEMORY_FAULT_PAGE_NOT_PRESENT,
            },
        };
        let details = EventDetails { memory_fault };
        let event = hsa_amd_event_t { event_type: HSA_AMD_GPU_MEMORY_FAULT_EVENT, details };
        // A handler may well end the process.
        runtime.flush();
        let handlers = runtime.tables().event_handlers.clone();
        let mut handled = false;
        for (handler, data) in handlers {
            handled |= handler.call(&raw const event, data.raw()) == HSA_STATUS_SUCCESS;
        }
        if !handled {
            runtime.abort(&format!("memory access fault: {}", fault.error.message()));
        }
    }

    fn trap_stores(&self) -> bool {
        self.trap_stores
    }

    fn survives_faults(&self) -> bool {
        self.keep_going
    }

    fn has_race_detector(&self) -> bool {
        Sanitizer::get().is_some()
    }

    fn tell_race_detector(&self, news: DetectorNews) {
        if let Some(sanitizer) = Sanitizer::get() {
            sanitizer.tell(news);
        }
    }
}
