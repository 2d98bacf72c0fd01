//! Reading replies in RESP2, the protocol that every server speaks until it is asked for another.
//!
//! The `redis` crate's parser costs a twentieth of a lock cycle, so only lines of text go to it.

use redis::{ErrorKind, RedisError, RedisResult, Value};

/// The deepest reply that we ask for, that of `CLUSTER SLOTS`, has four levels.
const MOST_LEVELS: u8 = 16;

/// Takes the first reply off `input`. If that is incomplete, it gives `None` and takes nothing.
pub(super) fn take_reply(input: &mut &[u8]) -> RedisResult<Option<Value>> {
    let mut rest = *input;
    match take_value(&mut rest, MOST_LEVELS) {
        Ok(value) => {
            *input = rest;
            Ok(Some(value))
        }
        Err(Unread::Incomplete) => Ok(None),
        Err(Unread::Invalid) => Err(RedisError::from((ErrorKind::Parse, "a reply is not RESP"))),
    }
}

enum Unread {
    Incomplete,
    Invalid,
}

fn take_value(input: &mut &[u8], levels: u8) -> Result<Value, Unread> {
    match input.first().ok_or(Unread::Incomplete)? {
        b':' => take_number(input).map(Value::Int),
        b'+' | b'-' => redis::parse_redis_value(take_line(input)?).map_err(|_| Unread::Invalid),
        b'$' => {
            let Ok(length) = usize::try_from(take_number(input)?) else {
                return Ok(Value::Nil);
            };
            let text = input.split_off(..length).ok_or(Unread::Incomplete)?;
            match input.split_off(..2).ok_or(Unread::Incomplete)? {
                b"\r\n" => Ok(Value::BulkString(text.to_vec())),
                _ => Err(Unread::Invalid),
            }
        }
        b'*' if levels > 0 => match take_number(input)? {
            ..0 => Ok(Value::Nil),
            length => {
                let items = (0..length).map(|_| take_value(input, levels - 1));
                items.collect::<Result<_, _>>().map(Value::Array)
            }
        },
        _ => Err(Unread::Invalid),
    }
}

/// The line has its first byte, which gives its type, and its end.
fn take_line<'a>(input: &mut &'a [u8]) -> Result<&'a [u8], Unread> {
    let end = input.windows(2).position(|pair| pair == b"\r\n");
    end.and_then(|end| input.split_off(..end + 2))
        .ok_or(Unread::Incomplete)
}

fn take_number(input: &mut &[u8]) -> Result<i64, Unread> {
    let line = take_line(input)?;
    let digits = str::from_utf8(&line[1..line.len() - 2]).ok();
    digits.and_then(|it| it.parse().ok()).ok_or(Unread::Invalid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_reads_as_in_the_redis_crate_and_only_once_it_is_whole() {
        for reply in [
            &b"+OK\r\n"[..],
            b"+PONG\r\n",
            b"-MOVED 3999 127.0.0.1:6381\r\n",
            b"-ERR a bare \n is no end\r\n",
            b":-9007199254740993\r\n",
            b"$-1\r\n",
            b"*-1\r\n",
            b"$0\r\n\r\n",
            b"*0\r\n",
            b"$7\r\n\xff\r\n:1\r\n\r\n",
            b"*3\r\n:1\r\n*2\r\n$1\r\nx\r\n$-1\r\n-NOSCRIPT No script\r\n",
        ] {
            for cut in 0..reply.len() {
                let mut part = &reply[..cut];
                assert_eq!(take_reply(&mut part), Ok(None), "{reply:?} up to {cut}");
                assert_eq!(part.len(), cut);
            }
            let mut input = &*[reply, b":2"].concat();
            let expected = redis::parse_redis_value(reply).unwrap();
            assert_eq!(take_reply(&mut input), Ok(Some(expected)));
            assert_eq!(input, b":2");
        }
    }

    #[test]
    fn another_protocol_is_an_error() {
        let endless = b"*1\r\n".repeat(100_000);
        for input in [
            &b"HTTP/1.1 400"[..],
            b"\x15\x03\x03",
            b":one\r\n",
            b":\r\n",
            b"$1\r\nlonger\r\n",
            &endless,
        ] {
            let error = take_reply(&mut &*input).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Parse);
        }
    }

    #[test]
    fn a_length_claims_no_memory_before_its_data_has_come() {
        for input in [b"*9223372036854775807\r\n", b"$9223372036854775807\r\n"] {
            assert_eq!(take_reply(&mut &input[..]), Ok(None));
        }
    }
}
