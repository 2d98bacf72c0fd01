//! What all the keys of a client share: the time, and everything that is to be done.

use std::borrow::Cow;
use std::sync::Arc;

use super::event::{CallerId, Effect, KeyId};
use super::health::Health;
use super::outbox::Outbox;
use super::timers::Timers;
use crate::contract::Owner;
use crate::engine::clock::Moment;
use crate::engine::hold::{End, Hold};
use crate::engine::id_map::IdMap;
use crate::engine::settings::Settings;
use crate::engine::wait::Refusal;
use crate::report::Trouble;

/// A key's state machine reads the time and the settings here, and writes its output here.
pub(super) struct Agenda {
    /// The time of the event that is being handled.
    pub now: Moment,
    pub settings: Settings,
    pub health: Health,
    pub timers: Timers,
    pub outbox: Outbox,
    pub effects: Vec<Effect>,
    pub directory: Directory,
}

/// All of the client's owners.
#[derive(Default)]
pub(super) struct Directory {
    /// A wake-up from the store names only the owner, and this gives its key.
    pub keys: IdMap<Owner, KeyId>,
    pub counts: Counts,
    last_owner: u64,
}

/// How many owners are at each stage.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Counts {
    pub acquiring: usize,
    pub holding: usize,
    pub delaying: usize,
    pub releasing: usize,
}

impl Agenda {
    pub(super) fn new(settings: Settings) -> Self {
        Self {
            now: Moment::START,
            settings,
            health: Health::default(),
            timers: Timers::default(),
            outbox: Outbox::new(settings.abilities),
            effects: Vec::new(),
            directory: Directory::default(),
        }
    }

    /// Tells a waiter whether it has its key.
    pub(super) fn decide(&mut self, caller: CallerId, decision: Result<Arc<Hold>, Refusal>) {
        self.effects.push(Effect::Decide(caller, decision));
    }

    /// Ends a hold, and tells whoever watches it.
    pub(super) fn end_hold(&mut self, hold: Arc<Hold>, why: End) {
        hold.finish(why);
        self.effects.push(Effect::Announce(hold));
    }

    /// Logs and counts something that went wrong under a holder.
    pub(super) fn report(&mut self, trouble: Trouble, hold: Arc<Hold>, cause: Cow<'static, str>) {
        self.effects.push(Effect::Report(trouble, hold, cause));
    }

    /// Tells the caller of a release or a refresh, if one waits, that there is nothing to wait for.
    pub(super) fn confirm(&mut self, caller: Option<CallerId>) {
        let confirmation = caller.map(|caller| Effect::Confirm(caller, Ok(())));
        self.effects.extend(confirmation);
    }
}

impl Directory {
    pub(super) fn new_owner(&mut self, key: KeyId) -> Owner {
        self.last_owner += 1;
        let owner = Owner(self.last_owner);
        self.keys.insert(owner, key);
        owner
    }
}
