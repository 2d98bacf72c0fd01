//! libpq's password file, whose lines are `host:port:database:user:password`.

use std::path::Path;

use crate::connect::socket::Target;
use crate::stores::sql::url::Server;

/// Where the socket is if the URL has no host, as libpq is usually built for this system. Folders
/// are not searched, since anybody can put a socket in `/tmp` while the server's own is away.
pub(super) const SOCKET_FOLDER: &str = if cfg!(target_os = "linux") {
    "/var/run/postgresql"
} else {
    "/tmp"
};

/// The password in the first line that matches. As in libpq, a file that others may read has none.
pub(super) async fn password(
    path: &Path,
    server: &Server,
    database: &str,
    user: &str,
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
    let hosts = match &server.target {
        // As in libpq, a socket in another folder does not get the password for `localhost`.
        Target::Unix(folder) if folder == Path::new(SOCKET_FOLDER) => [SOCKET_FOLDER, "localhost"],
        Target::Unix(folder) => [folder.to_str()?; 2],
        Target::Tcp(_) => [server.address.host.as_str(); 2],
    };
    let (text, port) = (String::from_utf8_lossy(&bytes), server.address.port);
    find(&text, hosts, [&port.to_string(), database, user])
}

fn find(text: &str, hosts: [&str; 2], rest: [&str; 3]) -> Option<String> {
    let mut lines = text.lines().filter(|line| !line.starts_with('#'));
    lines.find_map(|line| {
        let mut fields = fields(line).into_iter();
        let host = fields.next()?;
        let is_host = host == "*" || hosts.iter().any(|name| name.eq_ignore_ascii_case(&host));
        let fits = |wanted: &&str| {
            fields
                .next()
                .is_some_and(|own| own == "*" || own == *wanted)
        };
        let is_match = is_host && rest.iter().all(fits);
        fields.next().filter(|_| is_match)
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
