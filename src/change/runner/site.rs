//! A directory, with the engine, the settings and the flags that work in it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::vault::Inputs;
use super::{Desk, Notice};
use crate::change::controller::{LookAtStack, Overview};
use crate::change::records::{Rules, StackName};
use crate::change::settings::Settings;
use crate::change::status::View;
use crate::config::Config;
use crate::error::{Error, Result};
use crate::process::Scrubber;
use crate::process::text::shell_word;
use crate::tofu::{Arguments, Engine, Flag, Location, Module, State};

/// The variables whose flags the engine would add to a plan, or to an apply that plans.
pub(super) const FLAG_VARIABLES: [&str; 3] =
    ["TF_CLI_ARGS", "TF_CLI_ARGS_plan", "TF_CLI_ARGS_apply"];

/// Where to work, and with which flags.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Request {
    pub dir: PathBuf,
    pub arguments: Arguments,
    pub stage: Option<String>,
    /// Instead of the selected one.
    pub workspace: Option<String>,
}

pub(crate) struct Site<'a> {
    pub desk: Desk<'a>,
    pub request: Request,
    pub config: Config<Settings>,
    pub stack: StackName,
    pub(super) module: Module,
    pub(super) engine: Engine,
    pub(super) location: Location,
    /// Those of the environment, of the request, and of any plan that is being carried on.
    pub(super) arguments: Arguments,
    /// The `TF_VAR_` variables in force.
    pub(super) variables: BTreeMap<String, String>,
    secrets: BTreeSet<String>,
}

impl Request {
    /// Works where the change was planned, if the command was given outside of any stack.
    pub(crate) fn for_change(mut self, desk: Desk, view: &View) -> Result<Self> {
        self.stage.clone_from(&view.change.stage);
        if !Module::read(&self.dir)?.has_configuration {
            let planned_in = PathBuf::from(desk.review(&view.change.latest)?.statement.dir);
            self.dir = if planned_in.is_dir() { planned_in } else { self.dir };
        }
        Ok(self)
    }

    /// The stack of the directory, if that can be told without the engine.
    pub(crate) fn known_stack(&self) -> Result<Option<StackName>> {
        let (module, location) = (Module::read(&self.dir)?, self.location()?);
        let known = module.has_configuration && (location.initialised || !module.declares_backend);
        known.then(|| location.name().parse()).transpose()
    }

    fn location(&self) -> Result<Location> {
        Location::of(&self.dir, self.workspace.as_deref())
    }
}

/// Runs the engine's `init` with these flags; `None` if `dir` holds no configuration.
pub(crate) fn initialise(dir: &Path, flags: &[String]) -> Result<Option<StackName>> {
    let module = Module::read(dir)?;
    if !module.has_configuration {
        return Ok(None);
    }
    // Any value among them may be a backend's password.
    let values = flags.iter().filter_map(|flag| flag.trim_start_matches('-').split_once('='));
    let values = values.map(|(_, value)| value.split_once('=').map_or(value, |(_, value)| value));
    let secrets = module.secrets(&Arguments::default());
    let mut engine = Engine::find(dir)?;
    engine.scrubber = Scrubber::new(values.chain(secrets.iter().map(String::as_str)))?;
    engine.init(flags)?;
    Location::of(dir, None)?.name().parse().map(Some)
}

impl<'a> Site<'a> {
    /// Initialises the directory if the stack cannot be told otherwise.
    pub(crate) fn open(desk: Desk<'a>, request: Request) -> Result<Self> {
        let config = Settings::load(&request.dir)?;
        let module = Module::read(&request.dir)?;
        if !module.has_configuration {
            let message = format!("{} holds no .tf or .tofu files", request.dir.display());
            return Err(Error::invalid("no_configuration", message)
                .with_hint("go to the directory of a stack, or name it with -C DIR"));
        }
        let mut arguments = Arguments::default();
        for name in FLAG_VARIABLES {
            arguments = arguments.then_new(&Arguments::from_env(name)?);
        }
        let (mut engine, location) = (Engine::find(&request.dir)?, request.location()?);
        engine.env.extend(request.workspace.clone().map(|name| ("TF_WORKSPACE".into(), name)));
        let mut site = Self {
            desk,
            config,
            stack: location.name().parse()?,
            arguments: arguments.then(&request.arguments),
            variables: module.variables_from_env(),
            secrets: BTreeSet::new(),
            module,
            engine,
            location,
            request,
        };
        site.take_up_arguments()?;
        if site.module.declares_backend && !site.location.initialised {
            site.init(&[])?;
        }
        Ok(site)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.request.dir
    }

    pub(crate) fn rules(&self) -> Result<Rules> {
        self.config.rules(self.dir(), self.request.stage.as_deref())
    }

    pub(crate) fn overview(&self) -> Result<Overview> {
        self.desk.link.call(LookAtStack { stack: self.stack.clone() })
    }

    pub(super) fn init(&mut self, flags: &[String]) -> Result<()> {
        self.desk.note("Initialising…");
        self.engine.init(flags)?;
        self.location = self.request.location()?;
        self.stack = self.location.name().parse()?;
        Ok(())
    }

    /// Does `work`; if the engine asks for `init`, runs that and does it once more.
    pub(super) fn initialised<T>(&mut self, work: impl Fn(&mut Self) -> Result<T>) -> Result<T> {
        match work(self) {
            Err(error) if error.code() == "needs_init" => self.init(&[]).and_then(|()| work(self)),
            result => result,
        }
    }

    /// Carries on with the flags and variables of an earlier plan. Any others that are given
    /// now are added, so that the seal shows them.
    pub(super) fn resume(&mut self, inputs: &Inputs) -> Result<()> {
        self.arguments = inputs.arguments.clone().then_new(&self.arguments);
        for (name, value) in &inputs.variables {
            let value = self.variables.entry(name.clone()).or_insert_with(|| value.clone());
            self.engine.env.insert(name.clone(), value.clone());
        }
        self.conceal(inputs.secrets.clone())?;
        self.take_up_arguments()
    }

    fn take_up_arguments(&mut self) -> Result<()> {
        self.engine.variables = self.arguments.only(&[Flag::Variable]);
        self.conceal(self.module.secrets(&self.arguments))
    }

    /// The flags that may be stored and sealed.
    pub(super) fn lasting_arguments(&self) -> Arguments {
        self.arguments.filter(|flag, value| !self.module.is_ephemeral(flag, value))
    }

    /// From now on these values are masked in all that the engine and the gates print.
    pub(super) fn conceal(&mut self, secrets: BTreeSet<String>) -> Result<()> {
        if !secrets.is_subset(&self.secrets) {
            self.secrets.extend(secrets);
            self.engine.scrubber = Scrubber::new(&self.secrets)?;
        }
        Ok(())
    }

    pub(super) fn scrub(&self, text: &str) -> String {
        self.engine.scrubber.scrub(text)
    }

    pub(super) fn speak(&self, text: &str) {
        self.desk.tell(Notice::Speech(self.scrub(text)));
    }

    pub(super) fn state(&self) -> Result<State> {
        self.engine.state(&self.location)
    }

    /// `sprag`, as it must be typed to reach this directory.
    pub(super) fn command_line(&self) -> String {
        match std::env::current_dir() {
            Ok(here) if here == self.dir() => "sprag".to_owned(),
            _ => format!("sprag -C {}", shell_word(&self.dir().to_string_lossy())),
        }
    }
}
