//! What all the keys of a client share: the time, and everything that is to be done.

use std::time::Duration;

use super::event::{Effect, KeyId};
use super::health::Health;
use super::outbox::Outbox;
use super::timers::Timers;
use crate::contract::{Abilities, Owner};
use crate::engine::clock::Moment;
use crate::engine::id_map::IdMap;
use crate::engine::settings::Settings;
use crate::engine::token_offset::TokenOffset;

/// A key's state machine reads the time and the settings here, and writes its output here.
pub(super) struct Agenda {
    /// The time of the event that is being handled.
    pub now: Moment,
    pub abilities: Abilities,
    /// The client's time-out for a request.
    pub timeout: Duration,
    pub unavailable_after: Option<Duration>,
    pub token_offset: TokenOffset,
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
        let Settings {
            abilities,
            timeout,
            unavailable_after,
            token_offset,
            ..
        } = settings;
        Self {
            now: Moment::START,
            abilities,
            timeout,
            unavailable_after,
            token_offset,
            health: Health::new(),
            timers: Timers::default(),
            outbox: Outbox::new(abilities),
            effects: Vec::new(),
            directory: Directory::default(),
        }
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
