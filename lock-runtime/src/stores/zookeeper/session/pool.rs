//! A client's sessions: one for each length of lease in use, and more when one takes no new owners.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::Error;

use super::dialer::{Dialer, Secrets};
use super::keeper::SessionKeeper;
use super::{Session, lease};
use crate::connect::backoff::Backoff;
use crate::connect::dial::SharedDial;
use crate::connect::task::Task;
use crate::contract::{Failure, StoreError, timeouts};
use crate::stores::zookeeper::layout::Layout;

/// The time-out of a session that is opened for no lock. It also serves the default ttl.
const USUAL_TIMEOUT: Duration = Duration::from_secs(30);

/// A session that had no use between two sweeps is closed, unless it is the last.
const SWEEP_EVERY: Duration = Duration::from_secs(3);

/// How often a request that waits for a new session looks whether an old one has reconnected.
const LOOK_EVERY: Duration = Duration::from_millis(50);

pub(crate) struct Pool {
    sessions: Arc<Sessions>,
    dial: SharedDial,
    _sweeper: Task,
}

struct Sessions {
    dialer: Arc<Dialer>,
    root: String,
    open: Mutex<Vec<Arc<Session>>>,
    backoff: Backoff,
}

impl Pool {
    /// Opens the first session.
    pub(crate) async fn connect(dialer: Arc<Dialer>, layout: &Layout) -> Result<Self, StoreError> {
        let deadline = Instant::now() + timeouts::request_limit(layout.context.timeout);
        let secrets = dialer.secrets().await?;
        let sessions = Arc::new(Sessions {
            backoff: Backoff::default().at_most(dialer.limit / 8),
            dialer,
            root: layout.root.clone(),
            open: Mutex::default(),
        });
        if let Err(error) = sessions.add(&secrets, USUAL_TIMEOUT).await {
            return Err(sessions.dialer.explain(error, &secrets, deadline).await);
        }
        Ok(Self {
            _sweeper: Task::spawn(sweep(Arc::downgrade(&sessions))),
            sessions,
            dial: SharedDial::default(),
        })
    }

    /// A connected session, for requests that make no node.
    pub(crate) async fn any(&self) -> Result<Arc<Session>, StoreError> {
        self.get(USUAL_TIMEOUT, Session::is_usable).await
    }

    /// A session that takes new owners, and whose time-out suits a lease.
    pub(crate) async fn for_lease(&self, ttl: Duration) -> Result<Arc<Session>, StoreError> {
        let length = lease::session_timeout(ttl);
        let suits =
            |session: &Session| session.takes_owners() && session.serves.lock().contains(&length);
        self.get(length, suits).await
    }

    /// A session that `suits`, or else a new one with a time-out of `length`.
    async fn get(
        &self,
        length: Duration,
        suits: impl Fn(&Session) -> bool,
    ) -> Result<Arc<Session>, StoreError> {
        let current = || {
            let open = self.sessions.open.lock();
            let session = open.iter().find(|session| suits(session))?.clone();
            session.used.store(true, Ordering::Relaxed);
            Some(session)
        };
        if let Some(session) = current() {
            return Ok(session);
        }
        // A new session needs the credentials callback, which may hang. An old one does not.
        let reconnected = async {
            loop {
                sleep(LOOK_EVERY).await;
                if let Some(session) = current() {
                    return session;
                }
            }
        };
        tokio::select! {
            biased;
            new = self.dial.get(current, || self.sessions.clone().dial(length)) => new,
            old = reconnected => Ok(old),
        }
    }
}

impl Sessions {
    async fn dial(self: Arc<Self>, length: Duration) -> Result<(), StoreError> {
        // A new session stands in for one that is reconnecting. If that has lost its connection too,
        // callers wait, or each outage in a row would add a session.
        if let [oldest, _, ..] = &*self.make_room() {
            return match oldest.connection().await {
                Err(error) if error.failure != Failure::Void => Err(error),
                _ => Ok(()),
            };
        }
        let attempt = async { self.add(&self.dialer.secrets().await?, length).await };
        self.backoff
            .run(attempt)
            .await
            .map_err(StoreError::at_login)
    }

    /// Gives the sessions that will take owners once they have reconnected. If there are any, it
    /// first closes the idle sessions, unless all are idle.
    fn make_room(&self) -> Vec<Arc<Session>> {
        let is_away = |session: &&Arc<Session>| {
            session.is_in_service() && !session.is_connected() && !session.is_full()
        };
        let mut open = self.open.lock();
        if open.iter().any(|session| is_away(&session)) && open.iter().any(has_owners) {
            open.retain(has_owners);
        }
        open.iter().filter(is_away).cloned().collect()
    }

    async fn add(&self, secrets: &Secrets, length: Duration) -> Result<(), StoreError> {
        let dialer = &self.dialer;
        let open = async {
            let connection = loop {
                let began = Instant::now();
                match dialer.dial(secrets, length, None).await {
                    // Not every server refused: one was slow, and there may be time for it yet.
                    Err(Error::NoHosts) if began.elapsed() >= dialer.patience(length) => {}
                    outcome => break outcome.map_err(|error| dialer.failure(error))?,
                }
            };
            SessionKeeper::start(connection, dialer, secrets.clone(), &self.root).await
        };
        let keeper = timeout(dialer.limit, open).await;
        let keeper = keeper.unwrap_or_else(|_| Err(dialer.failure(Error::Timeout)))?;
        self.keep(Session::new(keeper, length));
        Ok(())
    }

    /// Keeps a new session, unless one that takes owners has the time-out that it was given.
    fn keep(&self, new: Session) {
        let mut open = self.open.lock();
        let is_equal = |old: &&Arc<Session>| old.takes_owners() && old.timeout == new.timeout;
        if let Some(equal) = open.iter().find(is_equal) {
            let (mut serves, more) = (equal.serves.lock(), new.serves.lock());
            *serves = *serves.start().min(more.start())..=*serves.end().max(more.end());
        } else {
            open.push(Arc::new(new));
        }
    }
}

fn has_owners(session: &Arc<Session>) -> bool {
    Arc::strong_count(session) > 1
}

async fn sweep(sessions: Weak<Sessions>) {
    loop {
        sleep(SWEEP_EVERY).await;
        let Some(sessions) = sessions.upgrade() else {
            return;
        };
        let mut open = sessions.open.lock();
        open.retain(|session| {
            session.is_in_service() && (session.is_connected() || has_owners(session))
        });
        let mut left = open.len();
        open.retain(|session| {
            let has_owners = has_owners(session);
            let keep = session.used.swap(has_owners, Ordering::Relaxed) || has_owners || left == 1;
            left -= usize::from(!keep);
            keep
        });
    }
}
