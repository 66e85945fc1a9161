//! Code loaded on a simulated GPU.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use doorbell::code_object::CodeObject;
use doorbell::{
    AgentId, Capability, Error, ErrorKind, Hsail, KernelObject, KernelSymbol, Result, Variable,
};
use doorbell_host::{Hidden, lock};

use crate::base::Site;
use crate::hsail::Code;
use crate::runtime::{Machine, unreadable};
use crate::state::{Executable, Symbol};

/// Loaded code of a [`Sim`](crate::Sim).
#[derive(Debug)]
pub struct SimExecutable {
    machine: Arc<Machine>,
    executable: Arc<Executable>,
    agent: AgentId,
    dropping: Hidden,
}

/// A search loads the same code in every execution, so there it is parsed once.
fn parse(machine: &Machine, bytes: &[u8]) -> Result<CodeObject> {
    const KEPT: usize = 16;
    static PARSED: Mutex<VecDeque<CodeObject>> = Mutex::new(VecDeque::new());
    let parse = || CodeObject::parse(bytes).map_err(|error| unreadable(&error));
    if !machine.state.host.is_scenario() {
        return parse();
    }
    let mut parsed = lock(&PARSED);
    if let Some(known) = parsed.iter().find(|it| it.bytes() == bytes) {
        return Ok(known.clone());
    }
    parsed.truncate(KEPT - 1);
    parse().inspect(|new| parsed.push_front(new.clone()))
}

impl SimExecutable {
    pub(super) fn load(
        machine: &Arc<Machine>,
        agent: AgentId,
        bytes: &[u8],
        site: Site,
    ) -> Result<Self> {
        let loaded = Self {
            machine: machine.clone(),
            executable: machine.state.code.create_executable(site),
            agent,
            dropping: Hidden::default(),
        };
        let stand_ins = machine.loader.stand_ins();
        if bytes.is_empty() && !stand_ins.is_empty() {
            for (name, run) in stand_ins {
                machine.loader.load_stand_in(
                    &loaded.executable,
                    agent,
                    KernelSymbol::new(name, KernelObject::NULL),
                    run,
                    site,
                )?;
            }
        } else {
            let code_object = parse(machine, bytes)?;
            machine.loader.load_code(&loaded.executable, agent, code_object, site)?;
        }
        loaded.executable.freeze()?;
        Ok(loaded)
    }

    pub(super) fn finalize(
        machine: &Arc<Machine>,
        agent: AgentId,
        module: Hsail<'_>,
        site: Site,
    ) -> Result<Self> {
        machine.state.topology.require(agent, Capability::Finalizer)?;
        let code = Code::of_module(&module.to_brig()?)?;
        let loaded = Self {
            machine: machine.clone(),
            executable: machine.state.code.create_executable(site),
            agent,
            dropping: Hidden::default(),
        };
        code.load(machine, &loaded.executable, agent, site)?;
        loaded.executable.freeze()?;
        Ok(loaded)
    }

    fn find(&self, name: &str) -> Option<Symbol> {
        let (executable, agent) = (&self.executable, Some(self.agent));
        let hsail =
            || executable.hsail_symbol(&format!("&{}", name.trim_start_matches('&')), agent);
        executable.symbol(name, agent).or_else(hsail).map(|(_, symbol)| symbol)
    }

    #[track_caller]
    fn missing(&self, name: &str, kernel: bool) -> Error {
        const SHOWN: usize = 8;
        let symbols =
            self.executable.symbols().into_iter().filter(|it| it.kernel.is_some() == kernel);
        let mut names: Vec<_> =
            symbols.map(|it| it.kernel.map_or(it.name, |kernel| kernel.name.clone())).collect();
        names.sort_by_cached_key(|known| (!known.contains(name), strsim::levenshtein(known, name)));
        let more = if names.len() > SHOWN { ", ..." } else { "" };
        names.truncate(SHOWN);
        let (operation, noun) =
            if kernel { ("find a kernel", "kernel") } else { ("find a variable", "variable") };
        Error::new(
            ErrorKind::SymbolNotFound,
            operation,
            format!("there is no {noun} {name:?} among [{}{more}]", names.join(", ")),
        )
    }
}

impl doorbell::Executable for SimExecutable {
    fn kernel(&self, name: &str) -> Result<KernelSymbol> {
        let _hidden = Hidden::now();
        match self
            .find(&format!("{name}.kd"))
            .or_else(|| self.find(name))
            .and_then(|symbol| symbol.kernel)
        {
            Some(kernel) => Ok(KernelSymbol::clone(&kernel)),
            None => Err(self.missing(name, true)),
        }
    }

    fn kernels(&self) -> Result<Vec<KernelSymbol>> {
        let _hidden = Hidden::now();
        let symbols = self.executable.symbols().into_iter();
        Ok(symbols.filter_map(|symbol| symbol.kernel.as_deref().cloned()).collect())
    }

    fn variable(&self, name: &str) -> Result<Variable> {
        let _hidden = Hidden::now();
        match self.find(name).filter(|symbol| symbol.kernel.is_none()) {
            Some(symbol) => Ok(Variable::new(symbol.address, symbol.size as usize)),
            None => Err(self.missing(name, false)),
        }
    }
}

impl Drop for SimExecutable {
    fn drop(&mut self) {
        self.dropping.begin();
        // It is live, so this cannot fail.
        let _ = self.machine.loader.destroy(self.executable.handle, Site::Unknown);
    }
}
