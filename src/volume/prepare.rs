//! Preparing a handoff, from the node itself or from any other machine.

use std::path::{Path, PathBuf};

use super::controller::{Decided, Prepare, ShowVolume};
use super::directory::Directory;
use super::lane::Lane;
use super::names::HostPath;
use super::records::{AccessMode, ReclaimPolicy, Request, Sighting};
use super::{Cutover, CutoverName, MountPath, NodeName, ServiceName, Volume, VolumeName};
use crate::control::{Home, Link};
use crate::error::{Context, Result};
use crate::process::{ProcessId, host_name};

/// A handoff as the operator states it.
pub(crate) struct Wish {
    pub volume: VolumeName,
    pub source: PathBuf,
    pub service: ServiceName,
    pub mount: MountPath,
    pub node: Option<NodeName>,
    pub cutover: Option<CutoverName>,
    pub revision: Option<i64>,
}

pub(crate) fn prepare(home: &Home, link: &Link, wish: Wish) -> Result<Decided<(Volume, Cutover)>> {
    let Wish { volume, source, service, mount, node, cutover, revision } = wish;
    let node = node.map_or_else(this_node, Ok)?;
    let here = !link.is_remote() || *node == host_name();
    let source = if here { resolve(&source)? } else { absolute(&source)? };
    let sighting = match Directory::at(source.as_path()) {
        Ok(directory) => Some(Sighting { machine: this_machine(), directory }),
        // A repeat after the hold finds the tombstone.
        Err(error) if here && !is_fenced(home, link, &volume) => return Err(error),
        Err(_) => None,
    };
    let request = Request {
        cutover: cutover.map_or_else(|| volume.parse(), Ok)?,
        node,
        service,
        source,
        mount_path: mount,
        access_mode: AccessMode::ReadWriteOnce,
        reclaim_policy: ReclaimPolicy::Retain,
    };
    link.call(Prepare { volume, request, sighting, revision })
}

fn is_fenced(home: &Home, link: &Link, name: &VolumeName) -> bool {
    Lane::peek(home, name).is_ok_and(|state| state.is_some())
        || link.call(ShowVolume { volume: name.clone() }).is_ok_and(|known| known.phase.is_fenced())
}

fn this_node() -> Result<NodeName> {
    host_name().parse().map_err(|error: crate::Error| {
        error.within("the host name cannot name a node").with_hint("choose a name with --node")
    })
}

pub(super) fn this_machine() -> String {
    let ProcessId { host, machine, .. } = ProcessId::current();
    format!("{host}/{machine}")
}

fn absolute(path: &Path) -> Result<HostPath> {
    let path = std::path::absolute(path).or_invalid("bad_source", "cannot use the source")?;
    HostPath::new(&path.components().collect::<PathBuf>())
}

/// The path with every link resolved but the last component, which is what gets fenced.
pub(super) fn resolve(path: &Path) -> Result<HostPath> {
    let path = std::path::absolute(path).or_invalid("bad_source", "cannot use the source")?;
    let resolved = match (path.parent(), path.file_name()) {
        (Some(parent), Some(name)) => parent.canonicalize().map(|parent| parent.join(name)),
        _ => path.canonicalize(),
    };
    HostPath::new(
        &resolved.or_invalid("bad_source", format_args!("cannot use {}", path.display()))?,
    )
}
