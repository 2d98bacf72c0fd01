//! Sending a query on a socket that has logged in, and reading its answer.
//!
//! This uses the codec of `tokio-postgres`, and not its `Client`. The `Client` passes each query to
//! the `log` crate before it sends it, so a logger that blocks would stop the thread that renews.
//! Reading the messages here also keeps each warning in order with the results around it.

use std::io;

use bytes::BytesMut;
use postgres_protocol::message::backend::{DataRowBody, ErrorFields, Message};
use postgres_protocol::message::frontend;
use tokio::sync::mpsc;
use tokio_postgres::fallible_iterator::FallibleIterator;

use super::error::PostgresError;
use super::transport::Transport;
use crate::connect::socket::Socket;
use crate::stores::sql::wire::script::{ResultSet, Row};

/// It is of no more use if a [`query`](Self::query) is dropped before its end.
pub(crate) struct PostgresStream {
    transport: Transport,
    /// The server has closed the connection, whatever error it gave for that.
    pub(super) has_hung_up: bool,
}

/// What the server sent for one query.
#[derive(Default)]
pub(super) struct Response {
    pub results: Vec<ResultSet>,
    pub warnings: Vec<ServerWarning>,
    error: Option<PostgresError>,
    is_in_transaction: bool,
}

pub(super) struct ServerWarning {
    /// The index of the statement that was running.
    pub statement: usize,
    /// The function of the server that raised it. Unlike the message, this is never translated.
    pub routine: String,
}

impl PostgresStream {
    pub(super) fn new(socket: Socket) -> Self {
        Self {
            transport: Transport::new(socket),
            has_hung_up: false,
        }
    }

    /// Runs statements in one round trip. If one fails, it rolls back the transaction that this has
    /// left open, so that its rows are free and the connection can be used again.
    pub(super) async fn query(&mut self, sql: &str) -> Result<Response, PostgresError> {
        let mut response = self.round_trip(sql).await?;
        if response.is_in_transaction && self.round_trip("ROLLBACK").await?.is_in_transaction {
            return Err(PostgresError::Garbled);
        }
        response.error.take().map_or(Ok(response), Err)
    }

    /// Runs one statement, and gives the first column of its first row.
    pub(crate) async fn value(&mut self, sql: &str) -> Result<String, PostgresError> {
        let results = self.query(sql).await?.results;
        Ok(results.first().map_or("", ResultSet::value).to_owned())
    }

    /// Also gives the payloads of its notifications from now on, whether or not a query is running.
    /// That channel closes with the connection.
    pub(crate) fn with_notifications(self) -> (Self, mpsc::UnboundedReceiver<String>) {
        let (transport, notifications) = self.transport.with_notifications();
        (Self { transport, ..self }, notifications)
    }

    /// Whether its notifications still have a receiver, if it gets any.
    pub(crate) fn is_listened_to(&self) -> Option<bool> {
        self.transport.is_listened_to()
    }

    async fn round_trip(&mut self, sql: &str) -> Result<Response, PostgresError> {
        let mut request = BytesMut::with_capacity(sql.len() + 6);
        frontend::query(sql, &mut request)?;
        self.transport.send(&request).await?;

        let (mut response, mut rows) = (Response::default(), Vec::new());
        loop {
            let message = match self.transport.receive().await {
                // A server that hangs up may have said why just before.
                Err(error @ PostgresError::Io(_)) => {
                    self.has_hung_up = true;
                    return Err(response.error.unwrap_or(error));
                }
                message => message?,
            };
            match message {
                Message::DataRow(body) => rows.push(read_row(&body)?),
                Message::CommandComplete(body) => {
                    // The tag ends with the count of rows, as in `UPDATE 3`.
                    let count = body.tag()?.rsplit(' ').next().unwrap_or_default();
                    let (matched, rows) = (count.parse().unwrap_or(0), std::mem::take(&mut rows));
                    response.results.push(ResultSet { matched, rows });
                }
                Message::NoticeResponse(body) => response.warnings.push(ServerWarning {
                    statement: response.results.len(),
                    routine: field(body.fields(), b'R')?,
                }),
                Message::ErrorResponse(body) => {
                    let (code, message) =
                        (field(body.fields(), b'C')?, field(body.fields(), b'M')?);
                    response.error = Some(PostgresError::Refused { code, message });
                }
                Message::ReadyForQuery(body) => {
                    response.is_in_transaction = body.status() != b'I';
                    return Ok(response);
                }
                Message::RowDescription(_)
                | Message::ParameterStatus(_)
                | Message::NotificationResponse(_) => {}
                _ => return Err(PostgresError::Garbled),
            }
        }
    }
}

fn read_row(body: &DataRowBody) -> io::Result<Row> {
    let columns = body.ranges().map(|range| {
        let bytes = range.and_then(|range| body.buffer().get(range));
        Ok(String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned())
    });
    columns.collect().map(Row)
}

/// One field of an error or a warning, by the letter that the protocol has for it.
fn field(mut fields: ErrorFields<'_>, letter: u8) -> io::Result<String> {
    let found = fields.find(|field| Ok(field.type_() == letter))?;
    let text = found.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned());
    Ok(text.unwrap_or_default())
}
