//! etcd's endpoints as `etcdctl` takes them, so that `etcd://$ETCDCTL_ENDPOINTS` is a URL.

use super::UrlError;

/// Turns `https://a,https://b`, the part after `etcd://`, into `a,b?tls=true`.
pub(super) fn without_schemes(text: &str) -> Result<String, UrlError> {
    let (authority, query) = text.split_once('?').unwrap_or((text, ""));
    let (login, hosts) = authority.split_at(authority.rfind('@').map_or(0, |at| at + 1));
    let endpoints = || hosts.split(',').map(str::trim);
    let has = |scheme| endpoints().any(|endpoint| endpoint.starts_with(scheme));
    let (scheme, tls) = match (has("http://"), has("https://")) {
        (false, false) => return Ok(text.to_owned()),
        (true, false) => ("http://", ""),
        (false, true) if query.split('&').any(|pair| pair == "tls=true") => ("https://", ""),
        (false, true) => ("https://", "&tls=true"),
        (true, true) => {
            let problem = "the endpoints must be all http:// or all https://";
            return Err(UrlError::new(problem));
        }
    };
    let hosts =
        endpoints().map(|endpoint| endpoint.trim_start_matches(scheme).trim_end_matches('/'));
    let hosts = hosts.collect::<Vec<_>>().join(",");
    Ok(format!("{login}{hosts}?{query}{tls}"))
}

#[cfg(test)]
mod tests {
    use crate::connect::url::StoreUrl;

    #[test]
    fn endpoints_keep_their_hosts_and_their_protection() {
        let parts = |text: &str| {
            let url: StoreUrl = format!("etcd://{text}").parse().ok()?;
            let is_tls = url.tls().unwrap().is_some();
            Some((url.hosts, url.password, url.path, is_tls))
        };
        for (endpoints, plain) in [
            ("http://a:1,http://b/", "a:1,b"),
            ("u:p@https://a:1,b?prefix=x", "u:p@a:1,b?tls=true"),
            ("https://[::1]:1?tls=true", "[::1]:1?tls=true"),
        ] {
            assert_eq!(parts(endpoints).unwrap(), parts(plain).unwrap());
        }
        assert_eq!(parts("http://a,https://b"), None);
        assert_eq!(parts("https://a?tls=false"), None);
    }
}
