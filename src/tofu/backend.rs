//! Where a directory's state lives, read without starting the engine.

use std::path::{Component, Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::error::Result;
use crate::process::files;

/// A backend's setting, with the variables that stand in for it. A dot reaches into a nested block.
type Setting = (&'static str, &'static [&'static str]);

/// The settings that say where each backend keeps state. Credentials are not among them.
const PLACES: &[(&str, &[Setting])] = &[
    ("http", &[("address", &["TF_HTTP_ADDRESS"])]),
    (
        "s3",
        &[
            ("endpoints.s3", &["AWS_ENDPOINT_URL_S3", "AWS_S3_ENDPOINT", "AWS_ENDPOINT_URL"]),
            ("endpoint", &[]),
            ("bucket", &[]),
            ("key", &[]),
            ("workspace_key_prefix", &[]),
        ],
    ),
    ("gcs", &[("bucket", &[]), ("prefix", &[])]),
    ("azurerm", &[("storage_account_name", &[]), ("container_name", &[]), ("key", &[])]),
    ("consul", &[("address", &["CONSUL_HTTP_ADDR"]), ("datacenter", &[]), ("path", &[])]),
    (
        "pg",
        &[
            ("conn_str", &["PG_CONN_STR"]),
            ("schema_name", &["PG_SCHEMA_NAME"]),
            ("table_name", &["PG_TABLE_NAME"]),
        ],
    ),
    (
        "kubernetes",
        &[
            ("host", &["KUBE_HOST"]),
            ("config_context", &["KUBE_CTX"]),
            ("namespace", &["KUBE_NAMESPACE"]),
            ("secret_suffix", &[]),
        ],
    ),
];

/// For any other backend.
const COMMON_PLACES: &[Setting] = &[
    ("hostname", &["TF_CLOUD_HOSTNAME"]),
    ("organization", &["TF_CLOUD_ORGANIZATION"]),
    ("workspaces.name", &[]),
    ("workspaces.prefix", &[]),
    ("address", &[]),
    ("endpoint", &[]),
    ("namespace", &[]),
    ("bucket", &[]),
    ("prefix", &[]),
    ("path", &[]),
    ("key", &[]),
];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Location {
    /// The backend's place without credentials, such as `s3:bucket/key`, a URL or a path.
    pub place: String,
    pub workspace: String,
    /// The state file, for the local backend.
    pub file: Option<PathBuf>,
    /// Whether `init` has set up a backend here.
    pub initialised: bool,
}

#[derive(Default, Deserialize)]
struct Initialised {
    backend: Option<Backend>,
}

#[derive(Deserialize)]
struct Backend {
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    config: Map<String, Value>,
}

pub(super) fn data_dir(dir: &Path) -> PathBuf {
    dir.join(variable("TF_DATA_DIR").unwrap_or_else(|| ".terraform".into()))
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Location {
    /// `workspace` overrides the selected one.
    pub(crate) fn of(dir: &Path, workspace: Option<&str>) -> Result<Self> {
        let data = data_dir(dir);
        let selected = || std::fs::read_to_string(data.join("environment")).ok();
        let workspace = (workspace.map(str::to_owned))
            .or_else(|| variable("TF_WORKSPACE"))
            .or_else(selected)
            .map(|name| name.trim().to_owned())
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| "default".to_owned());
        let backend = files::read_json::<Initialised>(&data.join("terraform.tfstate"))
            .map_err(|error| error.with_hint("delete that file and run `sprag init`"))?
            .unwrap_or_default()
            .backend;
        let initialised = backend.is_some();
        let backend = backend.unwrap_or(Backend { kind: "local".into(), config: Map::new() });
        if backend.kind != "local" {
            return Ok(Self { place: backend.describe(), workspace, file: None, initialised });
        }
        let path = |key, default: &str| {
            dir.join(backend.setting(key).unwrap_or_else(|| default.to_owned()))
        };
        let file = resolve(&match &*workspace {
            "default" => path("path", "terraform.tfstate"),
            name => {
                path("workspace_dir", "terraform.tfstate.d").join(name).join("terraform.tfstate")
            }
        });
        let usual = [
            format!("/terraform.tfstate.d/{workspace}/terraform.tfstate"),
            "/terraform.tfstate".into(),
        ];
        let place = file.display().to_string();
        let place =
            usual.iter().find_map(|end| place.strip_suffix(end)).unwrap_or(&place).to_owned();
        Ok(Self { place, workspace, file: Some(file), initialised })
    }

    /// What the stack is called. Every checkout of it comes to the same name.
    pub(crate) fn name(&self) -> String {
        match &*self.workspace {
            "default" => self.place.clone(),
            workspace => format!("{}@{workspace}", self.place),
        }
    }
}

impl Backend {
    fn setting(&self, path: &str) -> Option<String> {
        let (first, nested) = path.split_once('.').unwrap_or((path, ""));
        let value = self.config.get(first)?;
        let value = if nested.is_empty() { value } else { value.get(nested)? };
        value.as_str().filter(|text| !text.is_empty()).map(str::to_owned)
    }

    fn describe(&self) -> String {
        let known = PLACES.iter().find(|(kind, _)| *kind == self.kind);
        let places = known.map_or(COMMON_PLACES, |(_, places)| places).iter();
        let values = places.filter_map(|(key, variables)| {
            self.setting(key).or_else(|| variables.iter().find_map(|name| variable(name)))
        });
        let values: Vec<_> = values.map(|value| without_credentials(&value)).collect();
        let place =
            values.iter().map(|part| part.trim_end_matches('/')).collect::<Vec<_>>().join("/");
        if self.kind == "http" { values.concat() } else { format!("{}:{place}", self.kind) }
    }
}

fn without_credentials(setting: &str) -> String {
    let is_credential = |name: &str| {
        let name = name.to_lowercase();
        ["user", "pass", "token", "secret", "sig", "auth", "credential", "ssl", "apikey", "api_key"]
            .iter()
            .any(|word| name.contains(word))
    };
    if let Ok(mut url) = url::Url::parse(setting)
        && url.has_host()
    {
        let _ = (url.set_username(""), url.set_password(None));
        let kept = url.query_pairs().filter(|(name, _)| !is_credential(name));
        let query = kept.map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>();
        url.set_query((!query.is_empty()).then(|| query.join("&")).as_deref());
        return url.to_string();
    }
    // PostgreSQL's `host=… password=…`.
    let words = shlex::split(setting).filter(|_| setting.contains('='));
    let Some(mut words) = words else { return setting.to_owned() };
    words.retain(|word| !word.split_once('=').is_some_and(|(name, _)| is_credential(name)));
    words.join(" ")
}

/// One spelling of a path, whether or not its last parts exist yet.
fn resolve(path: &Path) -> PathBuf {
    path.components().fold(PathBuf::new(), |mut resolved, component| {
        if component == Component::ParentDir {
            resolved.pop();
        } else {
            resolved.push(component);
        }
        resolved.canonicalize().unwrap_or(resolved)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_no_part_of_a_place() {
        let url = "https://me:pw@example.com/state?name=a&access_token=t";
        assert_eq!(without_credentials(url), "https://example.com/state?name=a");
        assert_eq!(without_credentials("host=h password='a b' dbname=d"), "host=h dbname=d");
        assert_eq!(without_credentials("env/prod.tfstate"), "env/prod.tfstate");
    }
}
