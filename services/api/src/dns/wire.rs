//! Parses a DNS query, and encodes a reply that fits the client's size limit.

use simple_dns::rdata::{OPT, RData, SOA};
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QCLASS, Question, RCODE, ResourceRecord, TYPE, header_buffer,
};

use super::Transport;
use super::zone::{DOMAIN, NamedRecord, QueryType, Records};

const HEADER_BYTES: usize = 12;
/// The datagram size that every resolver accepts.
const MAX_UDP_BYTES: u16 = 512;
/// The largest datagram that is sent to a client with EDNS. It is small enough never to be fragmented.
const MAX_EDNS_BYTES: u16 = 1_232;
/// The size of the smallest record, which bounds how many records are worth encoding.
const MIN_RECORD_BYTES: usize = 16;

pub struct Request {
    /// The labels of the queried name, in lower case.
    pub labels: Vec<String>,
    pub kind: QueryType,
    id: u16,
    question: Question<'static>,
    /// The offset of the question's type in the message, and the type as the client sent it. `question` always has the
    /// type A, so these bytes are written back into the reply.
    sent_type: (usize, [u8; 2]),
    recursion_desired: bool,
    has_edns: bool,
    max_reply_bytes: usize,
}

pub enum ParseFailure {
    /// The message is not a query, and gets no reply. Answering a reply could start a loop between two servers.
    Ignored,
    /// The query is malformed or not supported. This holds the error reply to send.
    Refused(Vec<u8>),
}

impl Request {
    pub fn read(message: &[u8], transport: Transport) -> Result<Self, ParseFailure> {
        let id =
            header_buffer::id(message).ok().filter(|_| message.len() >= HEADER_BYTES).ok_or(ParseFailure::Ignored)?;
        if header_buffer::has_flags(message, PacketFlag::RESPONSE) != Ok(false) {
            return Err(ParseFailure::Ignored);
        }
        let refuse = |code| {
            let mut reply = Packet::new_reply(id);
            *reply.rcode_mut() = code;
            reply.build_bytes_vec().map_or(ParseFailure::Ignored, ParseFailure::Refused)
        };
        // `simple_dns` refuses query types that it does not know, so it is given a copy in which the type is A.
        let (offset, sent) = type_of_question(message).ok_or_else(|| refuse(RCODE::FormatError))?;
        let mut known = message.to_vec();
        known[offset..offset + 2].copy_from_slice(&u16::from(TYPE::A).to_be_bytes());
        let packet = Packet::parse(&known).map_err(|_| refuse(RCODE::FormatError))?;
        let [question] = packet.questions.as_slice() else { return Err(refuse(RCODE::FormatError)) };
        if packet.opcode() != OPCODE::StandardQuery
            || !matches!(question.qclass, QCLASS::ANY | QCLASS::CLASS(CLASS::IN))
        {
            return Err(refuse(RCODE::NotImplemented));
        }
        let max_reply_bytes = match transport {
            Transport::Tcp => u16::MAX,
            Transport::Udp => packet.opt().map_or(0, |opt| opt.udp_packet_size).clamp(MAX_UDP_BYTES, MAX_EDNS_BYTES),
        };
        Ok(Self {
            labels: labels(&question.qname),
            kind: QueryType::from(u16::from_be_bytes(sent)),
            id,
            question: question.clone().into_owned(),
            sent_type: (offset, sent),
            recursion_desired: packet.has_flags(PacketFlag::RECURSION_DESIRED),
            has_edns: packet.opt().is_some(),
            max_reply_bytes: max_reply_bytes.into(),
        })
    }

    /// Encodes the reply. If it is too large, the additional records are dropped first, and then answers, which sets
    /// the truncation flag.
    pub fn reply(
        &self,
        Records { code, answers, followed, additional }: Records,
        has_upstream: bool,
    ) -> Option<Vec<u8>> {
        // The TTL is 0, so that clients stop using an instance as soon as it leaves the catalog.
        let record = |(name, data)| ResourceRecord::new(name, CLASS::IN, 0, data);
        let is_authoritative = matches!(code, RCODE::NoError | RCODE::NameError);
        let mut packet = Packet::new_reply(self.id);
        *packet.rcode_mut() = code;
        *packet.opt_mut() =
            self.has_edns.then(|| OPT { opt_codes: Vec::new(), udp_packet_size: MAX_EDNS_BYTES, version: 0 });
        for (flag, is_set) in [
            (PacketFlag::AUTHORITATIVE_ANSWER, is_authoritative),
            (PacketFlag::RECURSION_DESIRED, self.recursion_desired),
            (PacketFlag::RECURSION_AVAILABLE, has_upstream),
        ] {
            if is_set {
                packet.set_flags(flag);
            }
        }
        packet.questions.push(self.question.clone());
        if is_authoritative && answers.is_empty() {
            packet.name_servers.push(record((Name::new_unchecked(DOMAIN), authority())));
        }
        let max_records = self.max_reply_bytes / MIN_RECORD_BYTES;
        let answers = answers.into_iter().map(|data| (self.question.qname.clone(), data)).chain(followed);
        packet.answers = answers.take(max_records).map(record).collect();
        packet.additional_records = additional.into_iter().take(max_records).map(record).collect();
        loop {
            let mut reply = packet.build_bytes_vec_compressed().ok()?;
            if reply.len() <= self.max_reply_bytes {
                let (offset, sent) = self.sent_type;
                reply.get_mut(offset..offset + 2)?.copy_from_slice(&sent);
                return Some(reply);
            }
            if packet.additional_records.is_empty() {
                packet.set_flags(PacketFlag::TRUNCATION);
                let fitting = packet.answers.len() * self.max_reply_bytes / reply.len();
                packet.answers.truncate(fitting.min(packet.answers.len().checked_sub(1)?));
            }
            packet.additional_records.clear();
        }
    }
}

/// Returns a name's labels in lower case.
pub fn labels(name: &Name) -> Vec<String> {
    name.as_bytes().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect()
}

/// Encodes a query to an upstream for a name's addresses.
pub fn query(name: Name, kind: QueryType) -> Option<Vec<u8>> {
    let mut packet = Packet::new_query(0);
    let kind = if kind == QueryType::Aaaa { TYPE::AAAA } else { TYPE::A };
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    *packet.opt_mut() = Some(OPT { opt_codes: Vec::new(), udp_packet_size: MAX_EDNS_BYTES, version: 0 });
    packet.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().ok()
}

/// Returns the address and CNAME records in an upstream's reply, or `None` if the reply is an error.
pub fn addresses_in(reply: &[u8]) -> Option<Vec<NamedRecord>> {
    let packet =
        Packet::parse(reply).ok().filter(|packet| matches!(packet.rcode(), RCODE::NoError | RCODE::NameError))?;
    let is_wanted = |record: &ResourceRecord| matches!(record.rdata, RData::A(_) | RData::AAAA(_) | RData::CNAME(_));
    Some(
        packet
            .answers
            .into_iter()
            .filter(is_wanted)
            .map(|record| (record.name.into_owned(), record.rdata.into_owned()))
            .collect(),
    )
}

/// Returns the offset and bytes of the first question's type. The first name in a message is never compressed, so its
/// labels can simply be skipped.
fn type_of_question(message: &[u8]) -> Option<(usize, [u8; 2])> {
    let mut offset = HEADER_BYTES;
    loop {
        match *message.get(offset)? {
            0 => return Some((offset + 1, *message.get(offset + 1..)?.first_chunk()?)),
            length @ 1..64 => offset += 1 + usize::from(length),
            _ => return None,
        }
    }
}

/// Returns an SOA record that tells resolvers not to cache a negative answer.
fn authority() -> RData<'static> {
    let mname = Name::new_unchecked("ns.consul");
    let rname = Name::new_unchecked("hostmaster.consul");
    RData::SOA(SOA { mname, rname, serial: 1, refresh: 3_600, retry: 600, expire: 86_400, minimum: 0 })
}

#[cfg(test)]
mod tests {
    use simple_dns::rdata::A;

    use super::*;

    /// A query for `a.consul` with the type 65280, which is reserved for private use.
    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x01a\x06consul\0\xff\x00\x00\x01";

    #[test]
    fn no_truncated_or_corrupt_query_causes_a_panic_and_no_reply_is_answered() {
        let answer = |message: &[u8]| match Request::read(message, Transport::Udp) {
            Ok(request) => request.reply(Records::none(RCODE::NameError), false),
            Err(ParseFailure::Refused(reply)) => Some(reply),
            Err(ParseFailure::Ignored) => None,
        };
        let reply = answer(QUERY).unwrap();
        assert_eq!((&reply[..2], &reply[12..QUERY.len()]), (&QUERY[..2], &QUERY[12..]));
        assert_eq!(answer(&reply), None);
        for offset in 0..QUERY.len() {
            assert_eq!(answer(&QUERY[..offset]).map(|reply| reply[3]), (offset >= HEADER_BYTES).then_some(1));
            for byte in 0..=u8::MAX {
                let mut changed = QUERY.to_vec();
                changed[offset] = byte;
                assert!(answer(&changed).is_none_or(|reply| reply[..2] == changed[..2]));
            }
        }
    }

    #[test]
    fn a_reply_that_does_not_fit_is_marked_as_truncated() {
        for (transport, count, kept) in [
            (Transport::Udp, 30, 30),
            (Transport::Udp, 31, 30),
            (Transport::Tcp, 31, 31),
            (Transport::Tcp, 9_000, 4_094),
        ] {
            let Ok(request) = Request::read(QUERY, transport) else { panic!("it is a query") };
            let answers = (0..count).map(|address| RData::A(A { address })).collect();
            let reply = request.reply(Records { answers, ..Records::none(RCODE::NoError) }, false).unwrap();
            let is_truncated = header_buffer::has_flags(&reply, PacketFlag::TRUNCATION).unwrap();
            assert_eq!((u32::from(header_buffer::answers(&reply).unwrap()), is_truncated), (kept, kept < count));
        }
    }
}
