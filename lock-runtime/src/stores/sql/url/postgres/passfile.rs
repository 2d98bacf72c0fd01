//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use sqlx::postgres::PgConnectOptions;

use super::SOCKET_FOLDER;
use crate::stores::sql::url::{Place, Server};

/// The password in the first line that matches. As in libpq, a file that others may read has none.
pub(super) async fn password(
    path: &Path,
    server: &Server,
    login: &PgConnectOptions,
) -> Option<String> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let mode = tokio::fs::metadata(path).await.ok()?.mode();
        if mode & 0o077 != 0 {
            return None;
        }
    }
    let bytes = tokio::fs::read(path).await.ok()?;
    let hosts = match &server.place {
        // As in libpq, a socket in another folder does not get the password for `localhost`.
        Place::Socket(folder) if folder == SOCKET_FOLDER => [SOCKET_FOLDER, "localhost"],
        Place::Socket(folder) => [folder.as_str(); 2],
        _ => [server.address.host.as_str(); 2],
    };
    let (port, user) = (server.address.port.to_string(), login.get_username());
    let database = login.get_database().unwrap_or(user);
    find(
        &String::from_utf8_lossy(&bytes),
        hosts,
        [&port, database, user],
    )
}

fn find(text: &str, hosts: [&str; 2], rest: [&str; 3]) -> Option<String> {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.find_map(|line| {
        let mut fields = fields(line).into_iter();
        let host = fields.next()?;
        let is_host = host == "*" || hosts.iter().any(|it| it.eq_ignore_ascii_case(&host));
        let fits = |wanted: &&str| fields.next().is_some_and(|it| it == "*" || it == *wanted);
        (is_host && rest.iter().all(fits)).then(|| fields.next())?
    })
}

/// Splits a line at each colon that no backslash escapes.
fn fields(line: &str) -> Vec<String> {
    let (mut fields, mut field, mut characters) = (Vec::new(), String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            ':' => fields.push(std::mem::take(&mut field)),
            '\\' => field.push(characters.next().unwrap_or('\\')),
            _ => field.push(character),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::find;

    #[test]
    fn the_first_whole_line_that_matches_gives_the_password() {
        let text =
            "#*:*:*:*:comment\n*:*:*:u\n*:2:*:*:port\r\n\\:\\:1:*:d:u:a\\:b\\\\\r\n*:*:*:*:last";
        let password = |host| find(text, [host; 2], ["1", "d", "u"]);
        assert_eq!(password("::1").as_deref(), Some("a:b\\"));
        assert_eq!(password("h").as_deref(), Some("last"));
    }
}
