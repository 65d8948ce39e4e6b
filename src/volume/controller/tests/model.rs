//! Any sequence of requests, in or out of turn, against a model that fits on a page.

use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::record::Subject;
use crate::store::Fold;
use crate::volume::Phase::{self, *};
use crate::volume::audit;

const NAMES: [&str; 2] = ["a", "b"];

#[derive(Clone, Copy, Debug)]
enum Step {
    Prepare(&'static str),
    Withdraw,
    Hold,
    Grant,
    Report,
    Cancel,
    GiveBack,
    Advance(CutoverPhase),
}

struct Model {
    phases: [Phase; 2],
    mounts: [&'static str; 2],
    granted: [bool; 2],
    cutover: CutoverPhase,
}

impl Model {
    /// Whether the step changes anything.
    fn take(&mut self, at: usize, step: Step) -> bool {
        let open = self.cutover == CutoverPhase::Prepared;
        self.phases[at] = match (self.phases[at], step) {
            (Prepared, Step::Prepare(mount)) if mount == self.mounts[at] => return false,
            (Withdrawn, Step::Prepare(_)) if !open => return false,
            (Prepared | Aborted | Withdrawn, Step::Prepare(mount)) => {
                self.mounts[at] = mount;
                Prepared
            }
            (Prepared | Aborted, Step::Withdraw) => Withdrawn,
            (Prepared | Aborted, Step::Hold) | (Held, Step::Grant) => {
                self.granted[at] = matches!(step, Step::Grant);
                Held
            }
            (Held, Step::Report) if self.granted[at] => Adopted,
            (Held, Step::Cancel) => Aborting,
            (Aborting, Step::GiveBack) => Aborted,
            (phase, Step::Advance(to)) if self.may_advance(to) => {
                self.cutover = to;
                phase
            }
            _ => return false,
        };
        true
    }

    fn may_advance(&self, to: CutoverPhase) -> bool {
        let mut members = self.phases.into_iter().filter(|phase| *phase != Withdrawn).peekable();
        to as u8 == self.cutover as u8 + 1
            && members.peek().is_some()
            && members.all(|phase| phase == Adopted || (phase, to) == (Held, CutoverPhase::Held))
    }
}

/// What a node remembers, and goes on sending long after it has lapsed.
#[derive(Default)]
struct Memory {
    fence: Option<Signed<Fence>>,
    grant: Option<Grant>,
}

fn attempt(world: &World, name: &str, memory: &mut Memory, step: Step) -> Result<()> {
    let session = world.session(name);
    match (step, memory.fence.clone(), memory.grant.clone()) {
        (Step::Prepare(mount), ..) => drop(world.prepare(name, mount, None)?),
        (Step::Withdraw, ..) => drop(world.call(Withdraw { volume: session.volume })?),
        (Step::Advance(to), ..) => drop(world.advance(to, None)?),
        (Step::Hold, ..) => {
            memory.fence =
                world.call(RecordHold { session, fence: world.fence(name) })?.current.fence;
        }
        (Step::Grant, Some(fence), _) => memory.grant = Some(world.grant(&session, &fence)?),
        (Step::Report, Some(fence), Some(grant)) => {
            world.report(&session, world.bundle(&fence, &grant, world.claim(&fence)))?;
        }
        (Step::Cancel, Some(fence), _) => {
            world.call(Cancel { session, fence: fence.statement.id })?
        }
        (Step::GiveBack, Some(fence), _) => {
            world.call(GiveBack { session, fence: fence.statement.id })?;
        }
        _ => {}
    }
    Ok(())
}

fn steps() -> impl Strategy<Value = Vec<(usize, Step)>> {
    use CutoverPhase as To;
    let step = prop_oneof![
        1 => select(&["/data", "/other"][..]).prop_map(Step::Prepare),
        5 => select(&[Step::Hold, Step::Grant, Step::Report][..]),
        3 => select(&[Step::Cancel, Step::GiveBack, Step::GiveBack, Step::Withdraw][..]),
        3 => select(&[To::Prepared, To::Held, To::Adopted, To::Complete][..]).prop_map(Step::Advance),
    ];
    prop::collection::vec((0..NAMES.len(), step), 30..60)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_controller_agrees_with_the_model(steps in steps()) {
        let world = world_with(&NAMES);
        let heads = || world.store.read(|tx| tx.heads("", "", 10)).unwrap();
        let mut memories = [Memory::default(), Memory::default()];
        let mut model = Model {
            phases: [Prepared; 2],
            mounts: ["/data"; 2],
            granted: [false; 2],
            cutover: CutoverPhase::Prepared,
        };
        for (at, step) in steps {
            let before = heads();
            let outcome = attempt(&world, NAMES[at], &mut memories[at], step);
            prop_assert_eq!(heads() != before, model.take(at, step), "{:?}: {:?}", step, outcome);
            prop_assert_eq!(NAMES.map(|name| world.volume(name).phase), model.phases);
            let view = world.call(ShowCutover { cutover: "c".parse().unwrap() }).unwrap();
            prop_assert_eq!(view.cutover.phase, model.cutover);
        }
        for name in NAMES {
            let records = world.store.read(|tx| tx.records(&Subject::new("volume", name), 0, 100));
            let mut replayed = Volume::initial(name).unwrap();
            for record in records.unwrap() {
                audit::replay(&mut replayed, &record).unwrap();
            }
            prop_assert_eq!(json!(replayed), json!(world.volume(name)));
        }
    }
}
