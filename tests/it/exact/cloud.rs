//! A stand-in for a cloud, on loopback: a state backend, and a REST API for the real `restapi`
//! provider that makes up ids and can keep a call waiting after it has taken effect.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use serde_json::Value;

pub struct Cloud {
    pub url: String,
    world: Arc<Mutex<World>>,
    _runtime: tokio::runtime::Runtime,
}

#[derive(Default)]
pub struct World {
    /// By id. Each has a `name`.
    pub objects: BTreeMap<String, Value>,
    /// Such as `POST web`: each call that changed something.
    pub calls: Vec<String>,
    /// The calls whose replies are held back.
    pub held: BTreeSet<String>,
    state: String,
    lock: Option<String>,
}

impl Cloud {
    pub fn start() -> Self {
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let (url, world) = (format!("http://{}", listener.local_addr().unwrap()), Arc::default());
        let routes = axum::Router::new().fallback(answer).with_state(Arc::clone(&world));
        runtime.spawn(axum::serve(listener, routes).into_future());
        Self { url, world, _runtime: runtime }
    }

    pub fn world(&self) -> MutexGuard<'_, World> {
        self.world.lock().unwrap()
    }

    pub fn hold(&self, calls: &[&str]) {
        self.world().held = calls.iter().map(|call| call.to_string()).collect();
    }

    pub fn has_held_calls(&self) -> bool {
        let world = self.world();
        world.held.iter().all(|call| world.calls.contains(call))
    }

    /// Null if none is stored.
    pub fn state(&self) -> Value {
        serde_json::from_str(&self.world().state).unwrap_or_default()
    }

    /// The instances in the stored state, by address, with ` (deposed)` after that of an old one.
    pub fn instances(&self) -> BTreeMap<String, Value> {
        let state = self.state();
        let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
        let mut instances = BTreeMap::new();
        for resource in list(&state["resources"]) {
            let path = ["module", "type", "name"].map(|part| resource[part].as_str());
            let path = path.into_iter().flatten().collect::<Vec<_>>().join(".");
            for mut instance in list(&resource["instances"]) {
                let key = instance.get("index_key").map(|key| format!("[{key}]"));
                let deposed = instance.get("deposed").map_or("", |_| " (deposed)");
                instance["provider"] = resource["provider"].clone();
                instances.insert(format!("{path}{}{deposed}", key.unwrap_or_default()), instance);
            }
        }
        instances
    }
}

async fn answer(
    State(world): State<Arc<Mutex<World>>>,
    method: Method,
    uri: Uri,
    body: String,
) -> (StatusCode, String) {
    let Some(id) = uri.path().strip_prefix("/objects") else {
        return world.lock().unwrap().backend(method.as_str(), body);
    };
    let Some((call, object)) = world.lock().unwrap().api(&method, id.trim_matches('/'), &body)
    else {
        return (StatusCode::NOT_FOUND, String::new());
    };
    while world.lock().unwrap().held.contains(&call) {
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    (StatusCode::OK, object.to_string())
}

impl World {
    fn backend(&mut self, method: &str, body: String) -> (StatusCode, String) {
        match (method, &self.lock) {
            ("GET", _) => return (StatusCode::OK, self.state.clone()),
            ("LOCK", Some(holder)) => return (StatusCode::LOCKED, holder.clone()),
            ("LOCK", None) => self.lock = Some(body),
            ("UNLOCK", _) => self.lock = None,
            _ => self.state = body,
        }
        (StatusCode::OK, String::new())
    }

    fn api(&mut self, method: &Method, id: &str, body: &str) -> Option<(String, Value)> {
        let object = match *method {
            Method::GET => return Some((String::new(), self.objects.get(id)?.clone())),
            Method::DELETE => self.objects.remove(id)?,
            _ => {
                let id =
                    if id.is_empty() { format!("i{:x}", fastrand::u64(..)) } else { id.into() };
                let mut object: Value = serde_json::from_str(body).unwrap();
                object["id"] = id.clone().into();
                self.objects.insert(id, object.clone());
                object
            }
        };
        let call = format!("{method} {}", object["name"].as_str().unwrap());
        self.calls.push(call.clone());
        Some((call, object))
    }
}
