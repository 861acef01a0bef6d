//! Property tests of HTTP/2 with a fixed seed. The oracles are the client of `h2`, and loona-hpack.

use std::cell::RefCell;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::http2::Server;
use super::{hpack_agrees_with, in_pieces, responses_stay_whole};
use crate::proto::http2::StreamId;
use crate::proto::http2::frame::{self, END_HEADERS, END_STREAM, HEADERS};
use crate::proto::huffman;

const GET: &[u8] = b"\x82\x86\x84\x41\x01a";
/// Frames that are valid somewhere, as type, flags and payload.
const FRAMES: &[(u8, u8, &[u8])] = &[
    (HEADERS, END_HEADERS | END_STREAM, GET),
    (HEADERS, END_HEADERS, GET),
    (HEADERS, END_HEADERS | END_STREAM, b"\xa2"),
    (HEADERS, END_STREAM, b"\x82\x86\x84\x41"),
    (HEADERS, 0x2d, b"\x01\0\0\0\0\x10\x82\x86\x84\xbe\0"),
    (frame::CONTINUATION, END_HEADERS, b"\x01a"),
    (frame::DATA, 0, b"body"),
    (frame::DATA, END_STREAM, b""),
    (frame::RST_STREAM, 0, &[0, 0, 0, 8]),
    (frame::WINDOW_UPDATE, 0, &[0, 0, 0x40, 0]),
    (frame::WINDOW_UPDATE, 0, &[0x7f, 0xff, 0xff, 0xff]),
    (frame::SETTINGS, 0, &[0, 4, 0, 0, 0, 9]),
    (frame::PING, 0, &[0; 8]),
    (frame::GOAWAY, 0, &[0; 8]),
    (frame::PRIORITY_UPDATE, 0, b"\0\0\0\x05u=1"),
    (0xff, 0xff, b"unknown"),
];
const NAMES: &[&str] = &[":path", "cookie", "referer", "x-a", "X-B", "te", ""];

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

/// One representation of RFC 7541 §6. An index may lie past the table's end.
fn representation() -> impl Strategy<Value = Vec<u8>> {
    let string = |text: Vec<u8>, is_huffman: bool| {
        let bytes = if is_huffman { huffman::encode(&text) } else { text };
        [integer(u8::from(is_huffman) << 7, 7, bytes.len()), bytes].concat()
    };
    let index = || prop_oneof![20 => 1..62usize, 1 => 62..66usize];
    let value = prop_oneof![vec(b' '..b'~', 0..300), vec(any::<u8>(), 0..8)];
    let form = select(&[(0x40, 6), (0x40, 6), (0x00, 4), (0x10, 4)][..]);
    let literal = (form, option::of(index()), select(NAMES), value, any::<[bool; 2]>()).prop_map(
        move |((pattern, bits), index, name, value, is_huffman)| {
            let name = if index.is_none() { string(name.into(), is_huffman[0]) } else { vec![] };
            [integer(pattern, bits, index.unwrap_or(0)), name, string(value, is_huffman[1])]
                .concat()
        },
    );
    prop_oneof![1 => index().prop_map(|index| integer(0x80, 7, index)), 3 => literal]
}

fn integer(pattern: u8, prefix_bits: u8, value: usize) -> Vec<u8> {
    let mut bytes = loona_hpack::encoder::encode_integer(value, prefix_bits);
    bytes[0] |= pattern;
    bytes
}

fn agrees(blocks: &[Vec<u8>]) -> usize {
    let mut oracle = loona_hpack::Decoder::new();
    oracle.set_max_allowed_table_size(4096);
    let blocks: Vec<_> = blocks.iter().map(Vec::as_slice).collect();
    hpack_agrees_with(&blocks, |block| oracle.decode(block).ok())
}

proptest! {
    #![proptest_config(config(1000))]

    #[test]
    fn no_frames_mix_up_the_responses(
        requests in 0..4u32,
        frames in vec((select(FRAMES), select(&[0, 1, 1, 2, 3, 5, 5, 7, 7, 9][..])), 0..8),
        sizes in vec(1..80u8, 1..4),
    ) {
        let mut input = Vec::new();
        for index in 0..requests {
            frame::write(&mut input, HEADERS, END_HEADERS | END_STREAM, StreamId(2 * index + 1), GET);
        }
        prop_assert_eq!(responses_stay_whole(&input, &sizes), requests as usize);
        for ((kind, flags, payload), stream) in frames {
            let is_for_connection = matches!(kind, frame::SETTINGS..=frame::GOAWAY | frame::PRIORITY_UPDATE);
            frame::write(&mut input, kind, flags, StreamId(if is_for_connection { 0 } else { stream }), payload);
        }
        responses_stay_whole(&input, &sizes);
    }

    #[test]
    fn any_bytes_are_huffman_decoded_as_by_the_oracle(coded in vec(prop_oneof![any::<u8>(), Just(0xff)], 0..12)) {
        let expected = loona_hpack::huffman::HuffmanDecoder::new().decode(&coded).ok();
        let mut text = Vec::new();
        prop_assert_eq!(huffman::decode(&coded, &mut text).map(|()| text), expected);
    }
}

proptest! {
    #![proptest_config(config(64))]

    #[test]
    fn blocks_are_decoded_as_by_the_oracle_even_when_damaged(
        blocks in vec((option::weighted(0.2, 0..4100usize), vec(representation(), 1..8)), 1..10),
        (place, byte) in any::<(prop::sample::Index, u8)>(),
    ) {
        let resize = |size: Option<usize>| size.map_or(vec![], |size| integer(0x20, 5, size));
        let mut blocks: Vec<_> = blocks.into_iter().map(|(size, lines)| [resize(size), lines.concat()].concat()).collect();
        let last = agrees(&blocks).min(blocks.len() - 1);
        *place.get_mut(&mut blocks[last]) = byte;
        agrees(&blocks);
    }

    #[test]
    fn entries_stay_in_step_with_an_encoder_that_fills_the_table(
        blocks in vec(vec((0..60usize, 0..3usize), 1..20), 1..30),
    ) {
        let mut encoder = loona_hpack::Encoder::new();
        let field = |&(name, value): &(usize, usize)| (format!("x-{name}"), name.to_string().repeat(value * name));
        let blocks: Vec<_> = blocks.iter().map(|fields| {
            let fields: Vec<_> = fields.iter().map(field).collect();
            encoder.encode(fields.iter().map(|(name, value)| (name.as_bytes(), value.as_bytes())))
        }).collect();
        prop_assert_eq!(agrees(&blocks), blocks.len());
    }

    #[test]
    fn independent_client_gets_every_response_however_its_input_is_split(
        exchanges in vec(exchange(), 1..8),
        window in select(&[700, 16_384, 65_535, 1 << 20][..]),
        table_size in select(&[0, 100, 4096, 65_536][..]),
        sizes in vec(1..=255u8, 1..4),
    ) {
        exchange_with_h2(&exchanges, h2::client::Builder::new().initial_window_size(window).header_table_size(table_size), &sizes);
    }
}

#[derive(Debug)]
struct Exchange {
    referer: String,
    request_body: Option<usize>,
    response_body: usize,
    is_cancelled: bool,
}

fn exchange() -> impl Strategy<Value = Exchange> {
    // The longest needs CONTINUATION frames in both directions.
    let referer = prop_oneof![3 => "[!-~]{0,40}", 2 => Just("same".to_owned()), 1 => Just("{}".repeat(10_000))];
    let length = || select(&[0, 1, 1000, 16_384, 16_385, 70_000][..]);
    (referer, option::weighted(0.3, length()), length(), prop::bool::weighted(0.2)).prop_map(
        |(referer, request_body, response_body, is_cancelled)| Exchange {
            referer,
            request_body,
            response_body,
            is_cancelled,
        },
    )
}

fn body(length: usize) -> Vec<u8> {
    (0..length).map(|at| (at % 251) as u8).collect()
}

/// Sends all the requests at once. `h2` fails a response whose frames, fields, length or flow control are wrong.
fn exchange_with_h2(exchanges: &[Exchange], builder: &h2::client::Builder, sizes: &[u8]) {
    let server =
        RefCell::new(Server::new(|_, request| body(request.unwrap().target[1..].parse().unwrap())));
    let context = &mut Context::from_waker(Waker::noop());
    let handshake = pin!(builder.handshake::<_, Bytes>(Wire { server: &server, sizes }));
    let Poll::Ready(Ok((mut client, mut connection))) = handshake.poll(context) else {
        panic!("no handshake")
    };
    let mut turns = 0..10_000;
    let mut take_turn = || {
        turns.next().expect("the exchange has stalled");
        let polled = Pin::new(&mut connection).poll(&mut Context::from_waker(Waker::noop()));
        assert!(polled.is_pending(), "{polled:?}");
    };
    take_turn();

    let mut fetches = Vec::new();
    for exchange in exchanges {
        let uri = format!("http://a/{}", exchange.response_body);
        let request =
            ::http::Request::post(uri).header("referer", &exchange.referer).body(()).unwrap();
        while client.poll_ready(context).is_pending() {
            take_turn();
        }
        let (response, mut upload) =
            client.send_request(request, exchange.request_body.is_none()).unwrap();
        if let Some(length) = exchange.request_body {
            upload.send_data(body(length).into(), true).unwrap();
        }
        if exchange.is_cancelled {
            take_turn();
            upload.send_reset(h2::Reason::CANCEL);
            continue;
        }
        fetches.push(Box::pin(async move {
            let (head, mut stream) = response.await.unwrap().into_parts();
            assert_eq!(head.headers["x-echo"], exchange.referer);
            let mut received = Vec::new();
            while received.len() < exchange.response_body {
                let data = stream.data().await.unwrap().unwrap();
                stream.flow_control().release_capacity(data.len()).unwrap();
                received.extend(data);
            }
            assert!(received == body(exchange.response_body));
        }));
    }
    while !fetches.is_empty() || server.borrow().connection.has_streams() {
        take_turn();
        fetches.retain_mut(|fetch| fetch.as_mut().poll(context).is_pending());
    }
}

/// The client's socket, with the server right behind it.
struct Wire<'a> {
    server: &'a RefCell<Server>,
    sizes: &'a [u8],
}

impl AsyncRead for Wire<'_> {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let out = &mut self.server.borrow_mut().out;
        if out.is_empty() {
            return Poll::Pending;
        }
        into.put_slice(out.drain(..out.len().min(into.remaining())).as_slice());
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire<'_> {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        let mut server = self.server.borrow_mut();
        in_pieces(bytes, self.sizes).for_each(|piece| server.receive(piece));
        server.send();
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
