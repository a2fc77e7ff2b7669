//! Messages as signed frames.
//!
//! On the wire a message is the identities that route it, a delimiter, a signature, and four parts
//! of JSON: its header, its parent's header, its metadata and its content.

use anyhow::{Result, ensure};
use bytes::Bytes;
use hmac::{Hmac, KeyInit, Mac};
use jupyter_protocol::{ConnectionInfo, JupyterMessage, Status};
use serde_json::{Value, json};
use sha2::Sha256;
use zeromq::ZmqMessage;

pub const PROTOCOL_VERSION: &str = "5.3";
const DELIMITER: &[u8] = b"<IDS|MSG>";
/// Python reads no more than microseconds.
const DATE_FORMAT: &str = "%Y-%m-%dT%H:%M:%S%.6fZ";

/// A message from a client. Its parts stay plain JSON,
/// so that a missing or unknown field is no error.
#[derive(Debug, Clone, Default)]
pub struct Request {
    identities: Vec<Bytes>,
    header: Value,
    pub content: Value,
}

/// What a client asks for.
#[derive(Clone, Copy)]
pub enum RequestKind {
    CommInfo,
    CommOpen,
    Complete,
    Execute,
    History,
    Inspect,
    Interrupt,
    IsComplete,
    KernelInfo,
    Shutdown,
    Unknown,
}

impl Request {
    pub fn kind(&self) -> RequestKind {
        match self.message_type() {
            "comm_info_request" => RequestKind::CommInfo,
            "comm_open" => RequestKind::CommOpen,
            "complete_request" => RequestKind::Complete,
            "execute_request" => RequestKind::Execute,
            "history_request" => RequestKind::History,
            "inspect_request" => RequestKind::Inspect,
            "interrupt_request" => RequestKind::Interrupt,
            "is_complete_request" => RequestKind::IsComplete,
            "kernel_info_request" => RequestKind::KernelInfo,
            "shutdown_request" => RequestKind::Shutdown,
            _ => RequestKind::Unknown,
        }
    }

    /// The message type of its reply.
    pub fn reply_type(&self) -> String {
        self.message_type().replace("_request", "_reply")
    }

    /// The code that is to be run, completed or inspected.
    pub fn code(&self) -> &str {
        self.content["code"].as_str().unwrap_or_default()
    }

    /// The cursor's place in the code, in bytes. Jupyter counts characters.
    pub fn cursor(&self) -> usize {
        let code = self.code();
        let Some(characters) = self.content["cursor_pos"].as_u64() else { return code.len() };
        code.char_indices().nth(characters as usize).map_or(code.len(), |(offset, _)| offset)
    }

    /// Whether a flag is switched on that is off by default.
    pub fn is_set(&self, flag: &str) -> bool {
        self.content[flag] == true
    }

    /// Whether a flag is switched off that is on by default.
    pub fn is_cleared(&self, flag: &str) -> bool {
        self.content[flag] == false
    }

    fn message_type(&self) -> &str {
        self.header["msg_type"].as_str().unwrap_or_default()
    }
}

/// Signs and checks messages.
#[derive(Clone)]
pub struct Codec {
    /// `None` if the connection's key is empty, which switches signing off.
    key: Option<Hmac<Sha256>>,
    session: String,
}

impl Codec {
    pub fn new(connection: &ConnectionInfo) -> Result<Self> {
        let session = fresh_header().session;
        if connection.key.is_empty() {
            return Ok(Self { key: None, session });
        }
        let scheme = &connection.signature_scheme;
        ensure!(
            scheme == "hmac-sha256",
            "the signature scheme is `{scheme}`, and only `hmac-sha256` is supported"
        );
        Ok(Self { key: Some(Hmac::new_from_slice(connection.key.as_bytes())?), session })
    }

    /// `None` for a message that is malformed or wrongly signed.
    pub fn decode(&self, message: ZmqMessage) -> Option<Request> {
        let frames = message.into_vec();
        let (identities, rest) =
            frames.split_at(frames.iter().position(|frame| frame == DELIMITER)?);
        let [_delimiter, signature, header, parent, metadata, content, ..] = rest else {
            return None;
        };
        if let Some(digest) = self.digest([header, parent, metadata, content]) {
            digest.verify_slice(&hex::decode(signature).ok()?).ok()?;
        }
        let object = |part: &Bytes| serde_json::from_slice(part).ok().filter(Value::is_object);
        Some(Request {
            identities: identities.to_vec(),
            header: object(header)?,
            content: object(content)?,
        })
    }

    /// A message for the client that sent `parent`.
    pub fn for_sender(&self, parent: &Request, message_type: &str, content: &Value) -> ZmqMessage {
        self.encode(parent.identities.clone(), parent, message_type, content)
    }

    /// A message for all clients, with its type as its topic.
    pub fn for_all(&self, parent: &Request, message_type: &str, content: &Value) -> ZmqMessage {
        self.encode(vec![Bytes::from(message_type.to_owned())], parent, message_type, content)
    }

    fn encode(
        &self,
        identities: Vec<Bytes>,
        parent: &Request,
        message_type: &str,
        content: &Value,
    ) -> ZmqMessage {
        let fresh = fresh_header();
        let header = json!({
            "msg_id": fresh.msg_id,
            "msg_type": message_type,
            "session": self.session,
            "username": "oomph",
            "date": fresh.date.format(DATE_FORMAT).to_string(),
            "version": PROTOCOL_VERSION,
        });
        let empty = json!({});
        let parent = if parent.header.is_null() { &empty } else { &parent.header };
        let parts = [&header, parent, &empty, content].map(|part| Bytes::from(part.to_string()));
        let signature = match self.digest(parts.each_ref()) {
            Some(digest) => hex::encode(digest.finalize().into_bytes()),
            None => String::new(),
        };

        let mut frames = identities;
        frames.push(DELIMITER.into());
        frames.push(signature.into());
        frames.extend(parts);
        frames.try_into().expect("there are frames")
    }

    fn digest(&self, parts: [&Bytes; 4]) -> Option<Hmac<Sha256>> {
        let mut digest = self.key.clone()?;
        for part in parts {
            digest.update(part);
        }
        Some(digest)
    }
}

/// A header with new ids and the time.
fn fresh_header() -> jupyter_protocol::Header {
    JupyterMessage::new(Status::idle(), None).header
}
