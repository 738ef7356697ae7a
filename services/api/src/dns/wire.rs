//! Reads a query, and writes a reply that its sender can take.

use simple_dns::rdata::{OPT, RData, SOA};
use simple_dns::{
    CLASS, Name, OPCODE, Packet, PacketFlag, QCLASS, Question, RCODE, ResourceRecord, TYPE, header_buffer,
};

use super::Transport;
use super::zone::{DOMAIN, Kind, Named, Records};

const HEADER_BYTES: usize = 12;
/// What every resolver takes in a datagram, and the most that is sent to one that takes more. That is never fragmented.
const PLAIN_BYTES: u16 = 512;
const EXTENDED_BYTES: u16 = 1_232;
/// No record takes less, so this bounds how many are worth encoding.
const RECORD_BYTES: usize = 16;

pub struct Request {
    /// In lower case.
    pub labels: Vec<String>,
    pub kind: Kind,
    id: u16,
    question: Question<'static>,
    /// The question's type as it was sent, and where in a message that stands.
    sent_type: (usize, [u8; 2]),
    recursion_desired: bool,
    extended: bool,
    room: usize,
}

pub enum Unread {
    /// It is no query. Answering a reply could start a loop between two servers.
    Ignored,
    Refused(Vec<u8>),
}

impl Request {
    pub fn read(message: &[u8], transport: Transport) -> Result<Self, Unread> {
        let id = header_buffer::id(message).ok().filter(|_| message.len() >= HEADER_BYTES).ok_or(Unread::Ignored)?;
        if header_buffer::has_flags(message, PacketFlag::RESPONSE) != Ok(false) {
            return Err(Unread::Ignored);
        }
        let refuse = |code| {
            let mut reply = Packet::new_reply(id);
            *reply.rcode_mut() = code;
            reply.build_bytes_vec().map_or(Unread::Ignored, Unread::Refused)
        };
        // The parser refuses the types that it does not know, so it is shown one that it does.
        let (at, sent) = type_of_question(message).ok_or_else(|| refuse(RCODE::FormatError))?;
        let mut known = message.to_vec();
        known[at..at + 2].copy_from_slice(&u16::from(TYPE::A).to_be_bytes());
        let packet = Packet::parse(&known).map_err(|_| refuse(RCODE::FormatError))?;
        let [question] = packet.questions.as_slice() else { return Err(refuse(RCODE::FormatError)) };
        if packet.opcode() != OPCODE::StandardQuery
            || !matches!(question.qclass, QCLASS::ANY | QCLASS::CLASS(CLASS::IN))
        {
            return Err(refuse(RCODE::NotImplemented));
        }
        let room = match transport {
            Transport::Tcp => u16::MAX,
            Transport::Udp => packet.opt().map_or(0, |opt| opt.udp_packet_size).clamp(PLAIN_BYTES, EXTENDED_BYTES),
        };
        Ok(Self {
            labels: labels(&question.qname),
            kind: Kind::from(u16::from_be_bytes(sent)),
            id,
            question: question.clone().into_owned(),
            sent_type: (at, sent),
            recursion_desired: packet.has_flags(PacketFlag::RECURSION_DESIRED),
            extended: packet.opt().is_some(),
            room: room.into(),
        })
    }

    /// What does not fit is left out: first the extra addresses, and then answers, which the reply owns up to.
    pub fn reply(&self, Records { code, answers, followed, extra }: Records, forwards: bool) -> Option<Vec<u8>> {
        // Nothing may be cached, so that an instance is gone for its clients when it is gone here.
        let record = |(name, data)| ResourceRecord::new(name, CLASS::IN, 0, data);
        let is_own = matches!(code, RCODE::NoError | RCODE::NameError);
        let mut packet = Packet::new_reply(self.id);
        *packet.rcode_mut() = code;
        *packet.opt_mut() =
            self.extended.then(|| OPT { opt_codes: Vec::new(), udp_packet_size: EXTENDED_BYTES, version: 0 });
        for (flag, is_set) in [
            (PacketFlag::AUTHORITATIVE_ANSWER, is_own),
            (PacketFlag::RECURSION_DESIRED, self.recursion_desired),
            (PacketFlag::RECURSION_AVAILABLE, forwards),
        ] {
            packet.set_flags(if is_set { flag } else { PacketFlag::empty() });
        }
        packet.questions.push(self.question.clone());
        packet
            .name_servers
            .extend((is_own && answers.is_empty()).then(|| record((Name::new_unchecked(DOMAIN), authority()))));
        let most = self.room / RECORD_BYTES;
        let answers = answers.into_iter().map(|data| (self.question.qname.clone(), data)).chain(followed);
        packet.answers = answers.take(most).map(record).collect();
        packet.additional_records = extra.into_iter().take(most).map(record).collect();
        loop {
            let mut reply = packet.build_bytes_vec_compressed().ok()?;
            if reply.len() <= self.room {
                let (at, sent) = self.sent_type;
                reply.get_mut(at..at + 2)?.copy_from_slice(&sent);
                return Some(reply);
            }
            if packet.additional_records.is_empty() {
                packet.set_flags(PacketFlag::TRUNCATION);
                let fitting = packet.answers.len() * self.room / reply.len();
                packet.answers.truncate(fitting.min(packet.answers.len().checked_sub(1)?));
            }
            packet.additional_records.clear();
        }
    }
}

/// In lower case.
pub fn labels(name: &Name) -> Vec<String> {
    name.as_bytes().map(|label| String::from_utf8_lossy(label).to_ascii_lowercase()).collect()
}

/// Asks an upstream for a name's addresses.
pub fn query(name: Name, kind: Kind) -> Option<Vec<u8>> {
    let (mut packet, kind) = (Packet::new_query(0), if kind == Kind::Aaaa { TYPE::AAAA } else { TYPE::A });
    packet.set_flags(PacketFlag::RECURSION_DESIRED);
    *packet.opt_mut() = Some(OPT { opt_codes: Vec::new(), udp_packet_size: EXTENDED_BYTES, version: 0 });
    packet.questions.push(Question::new(name, kind.into(), CLASS::IN.into(), false));
    packet.build_bytes_vec().ok()
}

/// The addresses in an upstream's reply, with the aliases that lead to them. `None` if it could not tell.
pub fn addresses_in(reply: &[u8]) -> Option<Vec<Named>> {
    let packet = Packet::parse(reply).ok().filter(|it| matches!(it.rcode(), RCODE::NoError | RCODE::NameError))?;
    let is_wanted = |it: &ResourceRecord| matches!(it.rdata, RData::A(_) | RData::AAAA(_) | RData::CNAME(_));
    Some(packet.answers.into_iter().filter(is_wanted).map(|it| (it.name.into_owned(), it.rdata.into_owned())).collect())
}

/// Where the first question's type stands, and its bytes. The first name of a message has nothing to point back to.
fn type_of_question(message: &[u8]) -> Option<(usize, [u8; 2])> {
    let mut at = HEADER_BYTES;
    loop {
        match *message.get(at)? {
            0 => return Some((at + 1, *message.get(at + 1..)?.first_chunk()?)),
            length @ 1..64 => at += 1 + usize::from(length),
            _ => return None,
        }
    }
}

/// Tells a cache to keep the absence of a name for no time.
fn authority() -> RData<'static> {
    let (mname, rname) = (Name::new_unchecked("ns.consul"), Name::new_unchecked("hostmaster.consul"));
    RData::SOA(SOA { mname, rname, serial: 1, refresh: 3_600, retry: 600, expire: 86_400, minimum: 0 })
}

#[cfg(test)]
mod tests {
    use simple_dns::rdata::A;

    use super::*;

    /// `a.consul`, with the type 65280, which is for private use.
    const QUERY: &[u8] = b"\x12\x34\x01\x00\x00\x01\0\0\0\0\0\0\x01a\x06consul\0\xff\x00\x00\x01";

    #[test]
    fn no_cut_or_changed_byte_makes_it_panic_or_answer_a_reply() {
        let answer = |message: &[u8]| match Request::read(message, Transport::Udp) {
            Ok(request) => request.reply(Records::none(RCODE::NameError), false),
            Err(Unread::Refused(reply)) => Some(reply),
            Err(Unread::Ignored) => None,
        };
        let reply = answer(QUERY).unwrap();
        assert_eq!((&reply[..2], &reply[12..QUERY.len()]), (&QUERY[..2], &QUERY[12..]));
        assert_eq!(answer(&reply), None);
        for at in 0..QUERY.len() {
            assert_eq!(answer(&QUERY[..at]).map(|reply| reply[3]), (at >= HEADER_BYTES).then_some(1));
            for byte in 0..=u8::MAX {
                let mut changed = QUERY.to_vec();
                changed[at] = byte;
                assert!(answer(&changed).is_none_or(|reply| reply[..2] == changed[..2]));
            }
        }
    }

    #[test]
    fn a_reply_that_is_cut_to_fit_says_so() {
        for (transport, count, kept) in [
            (Transport::Udp, 30, 30),
            (Transport::Udp, 31, 30),
            (Transport::Tcp, 31, 31),
            (Transport::Tcp, 9_000, 4_094),
        ] {
            let Ok(request) = Request::read(QUERY, transport) else { panic!("it is a query") };
            let answers = (0..count).map(|address| RData::A(A { address })).collect();
            let reply = request.reply(Records { answers, ..Records::none(RCODE::NoError) }, false).unwrap();
            let is_cut = header_buffer::has_flags(&reply, PacketFlag::TRUNCATION).unwrap();
            assert_eq!((u32::from(header_buffer::answers(&reply).unwrap()), is_cut), (kept, kept < count));
        }
    }
}
