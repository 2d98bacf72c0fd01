//! The harness of the tests and the benchmark: throw-away real servers, a fault proxy, and every
//! form of store behind one [`Deployment`] type.
//!
//! Everything listens on loopback, and stops when it is dropped or this process dies. The methods
//! block, may be called from inside a Tokio runtime, and panic on failure.

pub mod admission;
mod background;
pub mod deployment;
pub mod faults;
mod folder;
pub mod memory;
mod mode;
pub mod operations;
mod port;
mod process;
pub mod proxy;
mod redis_admin;
pub mod refused_login;
pub mod server;
pub mod table;
mod tls;
mod url;
pub mod wait;
pub mod witness;
mod worker;

pub use self::background::block_on;
pub use self::deployment::{Deployment, Form};
pub use self::folder::Folder;
pub use self::mode::Mode;
pub use self::port::Port;
pub use self::process::Process;
pub use self::proxy::Proxy;
pub use self::tls::Certificates;
pub use self::worker::Worker;

/// Compiles and runs the Rust snippets of the README and the manual.
#[cfg(doctest)]
mod manual {
    macro_rules! pages {
        ($($name:ident: $path:literal,)*) => {
            $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*
        };
    }

    pages! {
        readme: "README.md",
        architecture: "docs/architecture.md",
        attribute: "docs/attribute.md",
        connecting: "docs/connecting.md",
        corner_cases: "docs/corner-cases.md",
        etcd: "docs/etcd.md",
        formats: "docs/formats.md",
        guarantees: "docs/guarantees.md",
        migrating: "docs/migrating.md",
        operating: "docs/operating.md",
        performance: "docs/performance.md",
        redis: "docs/redis.md",
        sharing: "docs/sharing.md",
        sql: "docs/sql.md",
        sql_urls: "docs/sql-urls.md",
        stores: "docs/stores.md",
        testing: "docs/testing.md",
        zookeeper: "docs/zookeeper.md",
    }
}
