//! The ids of clients, and which of them were made in this process.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use uuid::Uuid;

use crate::process::PerProcess;

static MADE_HERE: PerProcess<Mutex<Vec<Weak<str>>>> = PerProcess::new();

/// A random UUID as 32 hexadecimal digits.
pub(crate) fn new() -> Arc<str> {
    let id = Uuid::new_v4().simple().to_string().into();
    let mut made_here = MADE_HERE.get().lock();
    made_here.retain(|earlier| earlier.strong_count() > 0);
    made_here.push(Arc::downgrade(&id));
    id
}

/// Whether a client of this process has this id.
pub(crate) fn is_in_this_process(id: Uuid) -> bool {
    let (id, made_here) = (id.simple().to_string(), MADE_HERE.get().lock());
    let mut live = made_here.iter().filter_map(Weak::upgrade);
    live.any(|ours| *ours == id)
}
