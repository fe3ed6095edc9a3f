//! The other ways in and out: POST /send, live streams and filters.

use std::time::Instant;

use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::bench::{Bench, TOKEN};
use crate::observation::{observation, topic};
use crate::rig::Rig;
use crate::sink::CallbackKind;
use crate::support::process::Memory;
use crate::wrk;

const FILTERS: usize = 1000;

pub async fn send(bench: &Bench) {
    let rig = Rig::new(bench, &[("HUB_PUBLISH_TOKEN", TOKEN)]).await;
    let body = observation(1).replacen('{', r#"{"source":"/bench","#, 1);
    let rate = wrk::posts_per_second(&rig.nodes[0].url("/send"), TOKEN, &body);
    let events = rig.metric("websub_events_stored_total").await;
    let commits = rig.metric("websub_commit_duration_seconds_count").await;
    println!("POST /send over 100 connections: {rate:.0}/s; {events} events in {commits} commits");
}

pub async fn streams(bench: &Bench) {
    let count = bench.scaled(10_000);
    let mut rig = Rig::new(bench, &[]).await;
    let memory_before = rig.memory_mb(Memory::Current);
    let mut sockets: Vec<TcpStream> = stream::iter(0..count)
        .map(|_| open_stream(&rig))
        .buffer_unordered(32)
        .collect()
        .await;

    let started = Instant::now();
    rig.sensor.publish([(topic(0), observation(1))]).await;
    for socket in &mut sockets {
        read_until(socket, b"{\"n\":1,").await;
    }
    let seconds = started.elapsed().as_secs_f64();
    let memory = rig.memory_mb(Memory::Current);
    println!(
        "{count} live streams: {memory:.0} MB, from {memory_before:.0} MB with none; \
         one event reached all in {seconds:.2} s"
    );
}

/// Returns once the hub has begun the stream of topic 0.
async fn open_stream(rig: &Rig<'_>) -> TcpStream {
    let topic = rig.topic_url(0);
    let request = format!("GET /api/stream?topic={topic} HTTP/1.1\r\nHost: hub\r\n\r\n");
    let port = rig.nodes[0].port;
    let mut socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    socket.write_all(request.as_bytes()).await.unwrap();
    read_until(&mut socket, b"retry:").await;
    socket
}

async fn read_until(socket: &mut TcpStream, wanted: &[u8]) {
    let mut seen = Vec::new();
    while memchr::memmem::find(&seen, wanted).is_none() {
        let count = socket.read_buf(&mut seen).await.unwrap();
        assert!(count > 0, "{}", String::from_utf8_lossy(&seen));
    }
}

/// Each event matches one of the filters, and all of them look at it.
pub async fn filters(bench: &Bench) {
    let events = bench.scaled(20).max(2) * FILTERS;
    let mut rig = Rig::new(bench, &[]).await;
    let mut topics = Vec::new();
    for station in 0..FILTERS {
        topics.push(define_filter(bench, &rig, station).await);
    }
    rig.subscribe_to(CallbackKind::Fast, &topics, &[]).await;
    rig.warm_up(1, FILTERS).await;

    let started = Instant::now();
    let cpu_before = rig.cpu_seconds();
    let messages = (0..events).map(|index| (topic(0), station_observation(index)));
    rig.sensor.publish(messages).await;
    let ended = bench.sink.arrival_of(events).await;
    let rate = events as f64 / (ended - started).as_secs_f64();
    let nanos = 1e9 * (rig.cpu_seconds() - cpu_before) / (events * FILTERS) as f64;
    let peak = rig.memory_mb(Memory::Peak);
    println!(
        "{FILTERS} filters on one topic: {rate:.0} events/s, \
         {nanos:.0} ns of hub CPU for each event and filter, peak {peak:.0} MB"
    );
}

/// Returns the URL of a custom event that passes one station's events, and the warm-up event.
async fn define_filter(bench: &Bench, rig: &Rig<'_>, station: usize) -> String {
    let filter = format!("or(eq(n,0),and(gt(result,20),eq(station,{station})))");
    let definition = json!({"source": rig.topic_url(0), "filter": filter});
    let url = rig.nodes[0].url("/api/custom-events");
    let reply = bench.client.post(url).json(&definition).send().await;
    let defined: Value = reply.unwrap().json().await.unwrap();
    defined["url"].as_str().unwrap().to_owned()
}

/// The stations take turns, and each counts its events from 1.
fn station_observation(index: usize) -> String {
    let n = index / FILTERS + 1;
    let station = index % FILTERS;
    observation(n).replace(r#""result""#, &format!(r#""station":{station},"result""#))
}
