//! What is particular to MySQL, MariaDB and PostgreSQL.

/// Runs each `async fn(Database)` as one test for each of the given forms.
macro_rules! on {
    ($forms:tt: $($test:ident),+ $(,)?) => {
        $(on!(@one $forms $test);)+
    };
    (@one [$($module:ident),+] $test:ident) => {
        mod $test {
            $(
                #[tokio::test]
                async fn $module() {
                    let form = stringify!($module).parse().unwrap();
                    super::$test(crate::database::Database::create(form)).await;
                }
            )+
        }
    };
}

mod admission;
mod connections;
mod database;
mod deployments;
mod diagnose;
mod faults;
mod format;
mod front;
mod holders;
mod locked_rows;
mod logins;
mod logs;
mod prepared;
mod primary;
mod row_mode;
mod schemas;
mod setup;
mod standby;
mod tls;
mod tokens;
mod urls;
mod waiters;
mod wake_ups;
