//! How the stores differ, as far as the tests can tell.

use std::time::Duration;

use lock_tests::{Form, Mode};

/// The facts of one form of store.
#[derive(Clone, Copy)]
pub struct Facts {
    /// What `LockClient::store_name` gives.
    pub name: &'static str,
    /// It honours `fair`. If not, that is `Config`.
    pub fair: bool,
    /// It honours `min_hold`. If not, that is `Config`.
    pub min_hold: bool,
    /// It honours `shared`. If not, that is `Config`.
    pub shared: bool,
    /// It honours a `limit` above 1. If not, that is `Config`.
    pub limit: bool,
    /// The shortest lease that the test server grants.
    pub shortest_lease: Duration,
    /// How long after a lease's end the test server may take to free the lock.
    pub expiry_lag: Duration,
    /// A dead waiter keeps its place for a lease.
    pub dead_waiters_last_a_lease: bool,
    /// Each hold has a connection of its own, and is lost with it.
    pub connection_per_hold: bool,
    /// Braces in a prefix must form a hash tag. If not, that is `Config`.
    pub has_hash_tags: bool,
    /// A `Busy` error can say who holds the key.
    pub names_holder_in_refusal: bool,
    /// `inspect` knows the holder and the token.
    pub shows_holder: bool,
    /// `inspect` knows how much of the lease is left.
    pub shows_lease: bool,
    /// `inspect` counts waiters.
    pub shows_waiters: bool,
    /// How many calls the tests of churn make, to take a second or so.
    pub churn: usize,
}

impl Facts {
    /// The modes with several holders that it has: shared, and a limit of three.
    pub fn modes_for_several(&self) -> impl Iterator<Item = Mode> + use<> {
        let shared = self.shared.then_some(Mode::Shared);
        shared
            .into_iter()
            .chain(self.limit.then_some(Mode::Limited(3, 1)))
    }

    pub fn of(form: Form) -> Self {
        let usual = Self {
            name: "redis",
            fair: form.has_fair(),
            min_hold: true,
            shared: form.has_shared(),
            limit: form.has_limit(),
            shortest_lease: Duration::from_millis(100),
            expiry_lag: Duration::ZERO,
            dead_waiters_last_a_lease: false,
            connection_per_hold: false,
            has_hash_tags: form.is_redis(),
            names_holder_in_refusal: true,
            shows_holder: true,
            shows_lease: true,
            shows_waiters: true,
            churn: 300,
        };
        let second = Duration::from_secs(1);
        match form {
            Form::Memory => Self {
                name: "memory",
                churn: 10_000,
                ..usual
            },
            Form::Redis => Self {
                churn: 10_000,
                ..usual
            },
            Form::RedisReplicas | Form::RedisTls => usual,
            Form::Sentinel => Self {
                name: "redis+sentinel",
                ..usual
            },
            Form::Cluster => Self {
                name: "redis+cluster",
                ..usual
            },
            Form::Redlock => Self {
                name: "redlock",
                shows_waiters: false,
                ..usual
            },

            Form::MySql => Self {
                name: "mysql",
                ..usual
            },
            Form::MySqlRow => Self {
                name: "mysql-row",
                min_hold: false,
                expiry_lag: second,
                connection_per_hold: true,
                ..usual
            },
            Form::Postgres | Form::PgBouncer => Self {
                name: "postgres",
                ..usual
            },

            Form::ZooKeeper | Form::ZooKeeperEnsemble => Self {
                name: "zookeeper",
                min_hold: false,
                shortest_lease: second,
                expiry_lag: Duration::from_millis(200),
                dead_waiters_last_a_lease: true,
                names_holder_in_refusal: false,
                shows_lease: false,
                ..usual
            },
            Form::Etcd | Form::EtcdCluster => Self {
                name: "etcd",
                shortest_lease: second,
                expiry_lag: Duration::from_millis(500),
                dead_waiters_last_a_lease: true,
                ..usual
            },
        }
    }
}
