//! The members that the URL names, and connecting to the first of them that serves.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;

use super::auth::{Authenticated, Logins, User};
use super::connection::Connection;
use super::{layout, transport};
use crate::connect::exposure::Exposure;
use crate::connect::login::LoginSource;
use crate::connect::race::Race;
use crate::connect::tls::{Tls, TlsSettings};
use crate::connect::url::{Address, StoreUrl};
use crate::contract::{Context, Failure, StoreError, timeouts};
use crate::stores::queue::History;

const DEFAULT_PORT: u16 = 2379;

/// How long one member gets to answer a new connection before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(200);

pub(super) struct Members {
    addresses: Vec<Address>,
    tls: Option<TlsSettings>,
    logins: Arc<Logins>,
    exposure: Exposure,
    /// A key that we may read.
    probe: Arc<str>,
    dial_limit: Duration,
    pub history: Arc<History>,
}

impl Members {
    pub(super) fn new(
        url: &StoreUrl,
        login: LoginSource,
        context: &Context,
    ) -> Result<Self, StoreError> {
        Ok(Self {
            addresses: url.addresses(DEFAULT_PORT)?,
            tls: url.tls()?,
            logins: Arc::new(Logins::new(login, context)?),
            exposure: Exposure::default(),
            probe: layout::queue(context, "check").into(),
            dial_limit: timeouts::dial_limit(context.timeout),
            history: Arc::default(),
        })
    }

    pub(super) fn tls_finding(&self) -> Option<String> {
        self.exposure.finding(self.tls.as_ref())
    }

    /// How long a dial takes to get round to every member.
    pub(super) fn round(&self) -> Duration {
        HEAD_START * self.addresses.len() as u32
    }

    /// Connects to the first member that answers. It tries the member of a `failed` connection last.
    /// After such a one the URL has worked, so its user gets no hints about TLS.
    pub(super) async fn dial(
        &self,
        failed: Option<&Connection>,
    ) -> Result<Arc<Connection>, StoreError> {
        let tls = self.load_tls().await.map_err(StoreError::at_login)?;
        let user = self.logins.fetch().await?;
        if user.is_some() {
            for address in &self.addresses {
                self.exposure.note(&address.host);
            }
        }
        let count = self.addresses.len();
        let first = failed.map_or_else(|| fastrand::usize(..count), |failed| failed.member + 1);
        let gives_hints = failed.is_none();
        let open = |index| {
            self.open(
                (first + index) % count,
                tls.as_ref(),
                user.clone(),
                gives_hints,
            )
        };
        let mut race = Race::new(count, HEAD_START, open).repeating();
        if let Ok(Some(connection)) = timeout(self.dial_limit, race.next_success()).await {
            return Ok(Arc::new(connection));
        }
        let silence = || StoreError::timed_out(self.dial_limit);
        let problem = race.into_failure().unwrap_or_else(silence);
        if problem.needs_mending() {
            return Err(problem);
        }
        let hint = match &tls {
            _ if !gives_hints => "",
            None => "; if the server expects TLS, add `tls=true`",
            Some(_) => {
                "; check that the port speaks TLS, and whether it needs `tls_cert` and `tls_key`"
            }
        };
        let addresses: Vec<_> = self.addresses.iter().map(ToString::to_string).collect();
        let addresses = addresses.join(",");
        let message = format!("can't connect to etcd at {addresses}: {problem}{hint}");
        Err(StoreError::new(Failure::NotApplied, message))
    }

    async fn load_tls(&self) -> Result<Option<Tls>, StoreError> {
        let Some(settings) = &self.tls else {
            return Ok(None);
        };
        let mut tls = settings.load().await?;
        tls.config.alpn_protocols = vec![b"h2".into()];
        Ok(Some(tls))
    }

    async fn open(
        &self,
        member: usize,
        tls: Option<&Tls>,
        user: Option<User>,
        gives_hints: bool,
    ) -> Result<Connection, StoreError> {
        let address = &self.addresses[member];
        let open = async {
            let channel = transport::connect(address, tls).await;
            let channel = channel.map_err(StoreError::at_login)?;
            let auth = Authenticated::open(channel, self.logins.clone(), user).await?;
            let connection =
                Connection::new(auth, member, self.probe.clone(), self.history.clone());
            connection.probe().await?;
            Ok::<_, StoreError>(connection)
        };
        match (open.await, tls) {
            (Err(error), Some(tls)) if gives_hints && !error.needs_mending() => {
                let refusal = transport::refusal_of_certificate(address, tls).await;
                Err(refusal.unwrap_or(error))
            }
            (outcome, _) => outcome,
        }
    }
}
