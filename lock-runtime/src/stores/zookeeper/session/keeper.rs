//! Keeping a session alive, over one connection after another.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use zookeeper_client::Error;

use super::connection::{Connection, OnDrop};
use super::dialer::{Dialer, Secrets};
use super::lease::Contact;
use crate::connect::backoff::Backoff;
use crate::contract::{Failure, StoreError};
use crate::stores::zookeeper::acl::InheritedAcl;

/// Lists the ensemble's servers, and is empty on a standalone one.
const ENSEMBLE: &str = "/zookeeper/config";

/// How long a reconnection waits for a new password before it goes on with the last one.
const PASSWORD_WITHIN: Duration = Duration::from_secs(1);

pub(crate) struct SessionKeeper {
    pub id: i64,
    /// The session's time-out, as the server chose it.
    pub timeout: Duration,
    /// The latest connection, which may be lost. It is `None` once the session has ended.
    connection: watch::Sender<Option<Arc<Connection>>>,
    /// Why the latest attempt to reconnect failed.
    refusal: Mutex<Option<StoreError>>,
    /// Reconnecting stops when the client, and with it the dialer, has been dropped.
    dialer: Weak<Dialer>,
    dial_limit: Duration,
    secrets: Mutex<Secrets>,
    /// When the password was last looked up for an open connection, and whether it was new.
    last_update: tokio::sync::Mutex<Option<(Instant, bool)>>,
    root: String,
    acl: Mutex<Arc<InheritedAcl>>,
    contact: Mutex<Contact>,
}

impl SessionKeeper {
    /// Takes over the first connection of a session that was `asked` for at that time.
    pub(super) async fn start(
        (connection, asked): (Connection, Instant),
        dialer: &Arc<Dialer>,
        secrets: Secrets,
        root: &str,
    ) -> Result<Self, StoreError> {
        let contact = Mutex::new(Contact::new(connection.session_timeout(), asked));
        let user = secrets.accounts.user();
        let acl = InheritedAcl::read(&connection, root, user.as_deref());
        let (acl, ()) = join(acl, beat(&connection, &contact)).await;
        Ok(Self {
            id: connection.session_id().0,
            timeout: connection.session_timeout(),
            connection: watch::Sender::new(Some(Arc::new(connection))),
            refusal: Mutex::default(),
            dialer: Arc::downgrade(dialer),
            dial_limit: dialer.limit,
            secrets: Mutex::new(secrets),
            last_update: Default::default(),
            root: root.to_owned(),
            acl: Mutex::new(Arc::new(acl?)),
            contact,
        })
    }

    pub(super) fn is_connected(&self) -> bool {
        matches!(&*self.connection.borrow(), Some(connection) if !connection.is_lost())
    }

    pub(super) fn has_ended(&self) -> bool {
        self.connection.borrow().is_none()
    }

    /// Waits for a connection that works. It fails as `Void` if the session has ended.
    pub(crate) async fn connection(&self) -> Result<Arc<Connection>, StoreError> {
        if !self.is_connected() {
            let mut changes = self.connection.subscribe();
            let settled =
                changes.wait_for(|latest| !latest.as_deref().is_some_and(Connection::is_lost));
            if timeout(self.dial_limit, settled).await.is_err() {
                let refusal = self
                    .refusal
                    .lock()
                    .as_ref()
                    .map(|error| format!(": {error}"));
                let cause = refusal.unwrap_or_default();
                let message = format!("the connection to ZooKeeper is lost{cause}");
                return Err(StoreError::new(Failure::NotApplied, message));
            }
        }
        self.latest().ok_or_else(|| Error::SessionExpired.into())
    }

    /// Runs `request`, and again whenever it fails because the connection broke. Each election
    /// breaks the connection, and that must not fail a caller's only try. If access is refused, it
    /// runs once more if there is a new password.
    pub(crate) async fn run<T, F>(
        &self,
        request: impl Fn(Arc<Connection>) -> F,
    ) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut began = Some(Instant::now());
        loop {
            let connection = self.connection().await?;
            let error = match request(connection.clone()).await {
                Ok(answer) => return Ok(answer),
                Err(error) => error,
            };
            let may_help = match error.failure {
                Failure::Config => match began.take() {
                    Some(began) => Box::pin(self.update_password(&connection, began)).await,
                    None => false,
                },
                _ => connection.is_lost(),
            };
            if !may_help {
                return Err(self.blame_login(error));
            }
        }
    }

    /// A `digest` login itself never fails. A wrong password shows only as access that is refused.
    fn blame_login(&self, error: StoreError) -> StoreError {
        let dialer = self.dialer.upgrade();
        let uses_digest = dialer.is_some_and(|dialer| dialer.authenticator.uses_digest());
        if uses_digest && self.user().is_some() && error.source() == Some(&Error::NoAuth) {
            return error.at_login();
        }
        error
    }

    /// How long the session lasts from now, if a write that is sent now succeeds.
    pub(crate) fn lease(&self) -> Duration {
        self.contact.lock().lease(Instant::now())
    }

    pub(crate) fn acl(&self) -> Arc<InheritedAcl> {
        self.acl.lock().clone()
    }

    pub(crate) fn user(&self) -> Option<String> {
        self.secrets.lock().accounts.user()
    }

    /// Keeps the session alive and connected, until it ends.
    pub(super) async fn keep_up(self: Arc<Self>) {
        while let Some(connection) = self.latest() {
            tokio::select! {
                () = connection.lost() => {}
                () = self.heartbeat(&connection) => {}
            }
            let next = self.reconnect(&connection).await;
            self.connection.send_replace(next.map(Arc::new));
        }
    }

    fn latest(&self) -> Option<Arc<Connection>> {
        self.connection.borrow().clone()
    }

    async fn heartbeat(&self, connection: &Connection) {
        loop {
            sleep(self.timeout / 12).await;
            beat(connection, &self.contact).await;
            // A password that the operator adds to the chroot must get into new nodes, too.
            if self.user().is_some() {
                self.read_acl(connection).await;
            }
        }
    }

    /// Gives `None` if the session has expired, or the client has been dropped.
    ///
    /// It does not give up after the time-out. Servers that come back give each session a new one,
    /// and our nodes would then keep others out for all of it, unless we delete them.
    async fn reconnect(&self, lost: &Connection) -> Option<Connection> {
        self.dialer.upgrade()?.pass_over(lost.server);
        let began = Instant::now();
        let backoff = Backoff::default().at_most(self.timeout / 10);
        let mut password_within = PASSWORD_WITHIN.min(self.timeout / 16);
        loop {
            let dialer = self.dialer.upgrade()?;
            let secrets = self.fresh_secrets(&dialer, password_within).await;
            match self.resume(&dialer, &secrets, lost, began).await {
                Ok(connection) => {
                    *self.refusal.lock() = None;
                    return Some(connection);
                }
                Err(Error::SessionExpired) => return None,
                Err(error) => {
                    if error == Error::AuthFailed {
                        password_within = Duration::MAX;
                    }
                    *self.refusal.lock() = Some(dialer.failure(error));
                }
            }
            drop(dialer);
            backoff.failed();
            backoff.wait().await;
        }
    }

    /// What can't be had now stays as it was, so that a callback that fails costs no lock.
    async fn fresh_secrets(&self, dialer: &Dialer, password_within: Duration) -> Secrets {
        let account = timeout(password_within, dialer.authenticator.fetch());
        let (account, tls) = join(account, dialer.load_tls()).await;
        let mut secrets = self.secrets.lock();
        if let Ok(Ok(account)) = account {
            secrets.accounts.add(account);
        }
        if let Ok(tls) = tls {
            secrets.tls = tls;
        }
        secrets.clone()
    }

    async fn resume(
        &self,
        dialer: &Dialer,
        secrets: &Secrets,
        lost: &Connection,
        since: Instant,
    ) -> Result<Connection, Error> {
        // Each attempt that a server hears extends the session, also if we never hear its answer
        // or it refuses the login. So that the session can expire, a new one must work first.
        if since.elapsed() > self.timeout {
            dialer.dial(secrets, self.timeout, None).await?;
        }
        let resumed = Some(lost.session());
        let (mut connection, asked) = dialer.dial(secrets, self.timeout, resumed).await?;
        // This server may lag behind the last one, and we must not miss a node that we have seen.
        let caught_up = timeout(dialer.limit, connection.reach_majority()).await;
        let caught_up = caught_up.unwrap_or(Err(Error::Timeout));
        caught_up.inspect_err(|_| dialer.pass_over(connection.server))?;

        // The leader itself has extended the session, when it was asked whether that is valid.
        *self.contact.lock() = Contact::new(connection.session_timeout().min(self.timeout), asked);
        join(beat(&connection, &self.contact), self.read_acl(&connection)).await;
        connection.on_drop = OnDrop::CloseSession;
        Ok(connection)
    }

    /// Says whether the connection has been given a new password since a request `began`.
    async fn update_password(&self, connection: &Connection, began: Instant) -> bool {
        let dialer = self.dialer.upgrade();
        let Some(dialer) = dialer.filter(|dialer| dialer.authenticator.can_update()) else {
            return false;
        };
        let mut last_update = self.last_update.lock().await;
        if let Some((_, is_new)) = last_update.filter(|(at, _)| *at >= began) {
            return is_new;
        }
        let account = dialer.authenticator.fetch().await.ok().flatten();
        let mut is_new = false;
        if let Some(account) =
            account.filter(|account| !self.secrets.lock().accounts.is_latest(account))
            && account.add_to(connection).await.is_ok()
        {
            self.secrets.lock().accounts.add(Some(account));
            self.read_acl(connection).await;
            is_new = true;
        }
        *last_update = Some((Instant::now(), is_new));
        is_new
    }

    /// If the chroot's ACL can't be read, the last one stays. A request then shows what is wrong.
    async fn read_acl(&self, connection: &Connection) {
        let user = self.user();
        if let Ok(acl) = InheritedAcl::read(connection, &self.root, user.as_deref()).await {
            *self.acl.lock() = Arc::new(acl);
        }
    }
}

/// Shows the server that the session is alive, with a read that also tells if it is standalone.
async fn beat(connection: &Connection, contact: &Mutex<Contact>) {
    let sent = Instant::now();
    let standalone = match connection.check_stat(ENSEMBLE).await {
        Ok(stat) => stat.is_some_and(|stat| stat.data_length == 0),
        Err(Error::NoAuth) => false,
        Err(_) => return,
    };
    contact.lock().record(sent, Instant::now(), standalone);
}
