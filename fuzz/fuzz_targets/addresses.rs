#![no_main]

#[path = "../../crates/ringpull/src/transport/address.rs"]
mod address;

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(list) = address::parse_name_servers(text) else {
        return;
    };
    assert_eq!(address::parse_name_servers(&list.join(";")).unwrap(), list);
    for entry in &list {
        let (host, port) = address::split_host_port(entry).unwrap();
        assert!(!host.is_empty() && !host.starts_with('[') && port != 0);
    }
});
