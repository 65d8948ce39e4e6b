//! What sprag needs to know of a root module before the engine has read it.
//!
//! A file that does not parse is passed over here: the engine reports it better.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::Value;

use super::backend::data_dir;
use super::generated::is_generated;
use super::plan::collect_leaves;
use super::{Arguments, Flag};
use crate::error::{Context, Result};
use crate::process::files;

const CONFIGURATION: [&str; 4] = [".tf", ".tf.json", ".tofu", ".tofu.json"];

/// Files that a provisioner may run, or a template function read, only during the apply.
const SCRIPTS: [&str; 9] = [".sh", ".bash", ".py", ".rb", ".pl", ".ps1", ".tftpl", ".tpl", ".tmpl"];

#[derive(Clone, Default)]
struct Variable {
    secret: bool,
    ephemeral: bool,
    default: Value,
}

#[derive(Clone)]
pub(crate) struct Module {
    dir: PathBuf,
    variables: BTreeMap<String, Variable>,
    pub has_configuration: bool,
    pub declares_backend: bool,
}

impl Module {
    pub(crate) fn read(dir: &Path) -> Result<Self> {
        let sources = files_in(dir, is_configuration)?;
        let mut module = Self {
            dir: dir.to_owned(),
            variables: BTreeMap::new(),
            has_configuration: !sources.is_empty(),
            declares_backend: false,
        };
        for body in sources.iter().filter_map(|file| parse(file, &["variable", "terraform"])) {
            for settings in blocks(&body["terraform"]) {
                module.declares_backend |=
                    ["backend", "cloud"].iter().any(|b| !settings[b].is_null());
            }
            for (name, declared) in blocks(&body["variable"]).filter_map(Value::as_object).flatten()
            {
                let variable = module.variables.entry(name.clone()).or_default();
                for block in blocks(declared) {
                    variable.ephemeral |= block["ephemeral"] == true;
                    variable.secret |= variable.ephemeral || block["sensitive"] == true;
                    variable.default = block["default"].clone();
                }
            }
        }
        Ok(module)
    }

    pub(crate) fn has_ephemeral_variables(&self) -> bool {
        self.variables.values().any(|variable| variable.ephemeral)
    }

    /// The ephemeral variables that a flag or the environment gives a value.
    pub(crate) fn ephemeral_given(&self, arguments: &Arguments) -> BTreeSet<String> {
        let is_given = |name: &&String| {
            arguments.values("var").any(|pair| pair.split('=').next() == Some(name))
                || std::env::var_os(format!("TF_VAR_{name}")).is_some()
        };
        let ephemeral = self.variables.iter().filter(|(_, variable)| variable.ephemeral);
        ephemeral.map(|(name, _)| name).filter(is_given).cloned().collect()
    }

    pub(crate) fn is_initialised(&self) -> bool {
        data_dir(&self.dir).exists()
    }

    /// Whether a flag gives an ephemeral variable, whose value may be neither stored nor sealed.
    pub(crate) fn is_ephemeral(&self, flag: &str, value: &str) -> bool {
        let name = value.split('=').next().unwrap_or_default();
        flag == "var" && self.variables.get(name).is_some_and(|variable| variable.ephemeral)
    }

    /// The `TF_VAR_` variables of this process that outlast a run.
    pub(crate) fn variables_from_env(&self) -> BTreeMap<String, String> {
        let lasting = self.variables.iter().filter(|(_, variable)| !variable.ephemeral);
        let names = lasting.map(|(name, _)| format!("TF_VAR_{name}"));
        names.filter_map(|name| Some((name.clone(), std::env::var(name).ok()?))).collect()
    }

    /// Every value that a sensitive or ephemeral variable is given, from whatever source.
    pub(crate) fn secrets(&self, arguments: &Arguments) -> BTreeSet<String> {
        let mut secrets = BTreeSet::new();
        let mut variables =
            self.variables.iter().filter(|(_, variable)| variable.secret).peekable();
        if variables.peek().is_none() {
            return secrets;
        }
        let files = self.variable_files(arguments).unwrap_or_default();
        for (name, variable) in variables {
            collect_leaves(&variable.default, &mut secrets);
            let flags = arguments.values("var").filter_map(|pair| pair.split_once('='));
            let flags = flags.filter(|(given, _)| given == name).map(|(_, text)| text.to_owned());
            for text in flags.chain(std::env::var(format!("TF_VAR_{name}"))) {
                collect_leaves(
                    &hcl::from_str(&format!("v = {text}")).unwrap_or_default(),
                    &mut secrets,
                );
                secrets.insert(text);
            }
            for file in &files {
                match parse(file, &[name]) {
                    Some(body) => collect_leaves(&body[name], &mut secrets),
                    None => secrets.extend(assigned_text(file, name)),
                }
            }
        }
        secrets
    }

    fn variable_files(&self, arguments: &Arguments) -> Result<Vec<PathBuf>> {
        let automatic = |name: &str| {
            let name = name.trim_end_matches(".json");
            name == "terraform.tfvars" || name.ends_with(".auto.tfvars")
        };
        let mut files = files_in(&self.dir, automatic)?;
        files.extend(arguments.values("var-file").map(|file| self.dir.join(file)));
        Ok(files)
    }

    /// The files that decide what a plan does: configuration, local modules, the scripts that
    /// they name, and variable and lock files. Some may not exist.
    pub(crate) fn inputs(&self, arguments: &Arguments) -> Result<BTreeSet<PathBuf>> {
        let mut inputs =
            BTreeSet::from_iter(self.variable_files(&arguments.only(&[Flag::Variable]))?);
        inputs.insert(self.dir.join(".terraform.lock.hcl"));
        let lists = arguments.values("target-file").chain(arguments.values("exclude-file"));
        inputs.extend(lists.map(|file| self.dir.join(file)));
        for dir in self.local_modules().iter().filter(|dir| dir.is_dir()) {
            for file in files_in(dir, is_configuration)? {
                let text =
                    String::from_utf8_lossy(&files::read(&file)?.unwrap_or_default()).into_owned();
                let words = text.split(|c: char| !c.is_alphanumeric() && !"._-/".contains(c));
                for script in words.filter(|word| SCRIPTS.iter().any(|end| word.ends_with(end))) {
                    let places =
                        [dir, &self.dir].map(|dir| dir.join(script.trim_start_matches('/')));
                    inputs.extend(places.into_iter().filter(|place| place.is_file()));
                }
                inputs.insert(file);
            }
        }
        Ok(inputs)
    }

    /// The root module and those that are used where they lie, as `init` listed them.
    fn local_modules(&self) -> BTreeSet<PathBuf> {
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Manifest {
            modules: Vec<Installed>,
        }
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Installed {
            key: String,
            dir: PathBuf,
        }
        let data = data_dir(&self.dir);
        let manifest = files::read_json::<Manifest>(&data.join("modules/modules.json"));
        let installed = manifest.ok().flatten().unwrap_or_default().modules.into_iter();
        let dirs = installed.filter(|module| !module.key.is_empty()).map(|m| self.dir.join(m.dir));
        dirs.filter(|dir| !dir.starts_with(&data)).chain([self.dir.clone()]).collect()
    }
}

fn is_configuration(name: &str) -> bool {
    !name.starts_with('.') && !is_generated(name) && CONFIGURATION.iter().any(|e| name.ends_with(e))
}

fn files_in(dir: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
    let entries = std::fs::read_dir(dir).or_failed(format_args!("read {}", dir.display()))?;
    let entries = entries.flatten().filter(|entry| wanted(&entry.file_name().to_string_lossy()));
    let mut files: Vec<_> = entries.map(|entry| entry.path()).filter(|p| p.is_file()).collect();
    files.sort();
    Ok(files)
}

/// The file as JSON; null if it mentions none of `words`, and `None` if it does not parse.
fn parse(file: &Path, words: &[&str]) -> Option<Value> {
    let text = crate::process::text::read(file, 64).ok()?;
    if !words.iter().any(|word| text.contains(word)) {
        Some(Value::Null)
    } else if file.extension().is_some_and(|extension| extension == "json") {
        serde_json::from_str(&text).ok()
    } else {
        hcl::from_str(&text).ok()
    }
}

/// A block that stands several times becomes a list.
fn blocks(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice).iter()
}

/// What follows `name` on the lines of a broken file, which the engine will quote.
fn assigned_text(file: &Path, name: &str) -> Vec<String> {
    let text = crate::process::text::read(file, 64).unwrap_or_default();
    let rests = text.lines().filter_map(|line| line.split_once(name));
    rests.map(|(_, rest)| rest.trim_matches([' ', '\t', '=', ':', '"', ',']).to_owned()).collect()
}
