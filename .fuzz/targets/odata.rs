#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| websub_hub::fuzz::odata(data));
