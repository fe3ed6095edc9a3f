use super::*;

const EXAMPLE: &str = include_str!("../../settings.example.toml");

/// The line without its comment mark, if one of `marks` is followed by a key or a table's name.
fn uncomment<'l>(line: &'l str, marks: &[&str]) -> &'l str {
    for mark in marks {
        if let Some(rest) = line.strip_prefix(mark)
            && rest.starts_with(|first: char| first.is_ascii_lowercase() || first == '[')
        {
            return rest;
        }
    }
    line
}

/// The example, with the settings behind `marks` turned on.
fn example_with(marks: &[&str]) -> RawSettings {
    let lines: Vec<_> = EXAMPLE.lines().map(|line| uncomment(line, marks)).collect();
    let mut text = lines.join("\n");
    // The files that it names have to exist.
    for file in ["ca.pem", "client.pem", "client-key.pem"] {
        text = text.replace(file, "Cargo.toml");
    }
    toml_file::parse(&text, "example").unwrap()
}

fn from_toml(text: &str) -> Result<Settings, SettingsError> {
    let raw = toml_file::parse(text, "hub.toml")?;
    Settings::read(&raw)
}

#[test]
fn the_example_shows_the_real_defaults() {
    let shown = Settings::read(&example_with(&["#"])).unwrap();
    assert_eq!(
        format!("{shown:#?}"),
        format!("{:#?}", Settings::from_values(&[]).unwrap())
    );
}

#[test]
fn the_example_has_every_setting_and_no_other() {
    let raw = example_with(&["#", "#~"]);
    Settings::read(&raw).unwrap();
    assert_eq!(raw.missing_from_file(), Vec::<String>::new());
}

#[test]
fn the_environment_beats_dotenv_which_beats_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("hub.toml");
    let file_text = "\u{feff}[Hub]\r\nport = 1\r\nnode_name = 'file'\r\nlog_format = 'JSON'\r\n";
    std::fs::write(&file, file_text).unwrap();
    let dotenv = folder.path().join(".env");
    let dotenv_text = format!(
        "\u{feff}HUB_CONFIG={}\r\nHUB_PORT=2\r\nHUB_NODE_NAME=\"dot env\"\r\n",
        file.display()
    );
    std::fs::write(&dotenv, dotenv_text).unwrap();
    let environment = [
        ("HUB_PORT".to_owned(), "3".to_owned()),
        ("HUB_NODE_NAME".to_owned(), String::new()),
    ];

    let raw = gather::gather(&dotenv, &environment).unwrap();
    let settings = Settings::read(&raw).unwrap();
    assert_eq!(settings.listen.port(), 3);
    assert_eq!(settings.node_name, "dot env");
    assert_eq!(settings.log_format, LogFormat::Json);
}

#[test]
fn the_file_means_the_same_whatever_ends_its_lines() {
    let lines = ["# note", "[hub]", "node_name = '''a", "b'''"];
    for ending in ["\n", "\r\n", "\r"] {
        let settings = from_toml(&lines.join(ending)).unwrap();
        assert_eq!(settings.node_name, "a\nb");
    }
}

#[test]
fn a_file_is_read_as_utf8_or_as_its_bom_says() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("text");
    let read = |bytes: &[u8]| {
        std::fs::write(&file, bytes).unwrap();
        text::read_text(&file)
    };
    assert_eq!(read(b"\xC3\xB6").unwrap(), "ö");
    assert_eq!(read(b"\xEF\xBB\xBF\xC3\xB6").unwrap(), "ö");
    assert_eq!(read(b"\xFF\xFE\xF6\x00").unwrap(), "ö");
    assert_eq!(read(b"\xFE\xFF\x00\xF6").unwrap(), "ö");
    assert_eq!(
        read(b"K\xF6ln").unwrap_err().to_string(),
        "it is not UTF-8 text; save it as UTF-8"
    );
}

#[test]
fn a_mistake_in_the_file_is_named_in_one_line() {
    for (text, message) in [
        (
            "[hub]\nprot = 1",
            "`hub.prot` in hub.toml: unknown setting; did you mean HUB_PORT?",
        ),
        (
            "[hub]\nport = 'eighty'",
            "`hub.port` in hub.toml: expected a whole number from 1 to 65535 (got \"eighty\")",
        ),
        (
            "hub_port = 1\n[hub]\nport = 2",
            "`hub_port` in hub.toml repeats `hub.port` in hub.toml",
        ),
        (
            "[[publishers]]\nname = 'a'",
            "`root_url` in [[publishers]] number 1 of hub.toml: this setting is required",
        ),
        (
            "[[publishers]]\nnme = 'a'",
            "`nme` in [[publishers]] number 1 of hub.toml: unknown setting; did you mean `name`?",
        ),
        (
            "\n[hub]\nops_token = hush",
            "hub.toml, line 3 (`ops_token`): ",
        ),
        (
            "[hub]\nsecret_key = 'hush'",
            "`hub.secret_key` in hub.toml: expected 64 hex digits",
        ),
        (
            "[sta]\nmqtt_url = 'http://me:hush@host'",
            "`sta.mqtt_url` in hub.toml: expected a URL",
        ),
    ] {
        let error = from_toml(text).unwrap_err().to_string();
        assert!(error.starts_with(message), "{error}");
        assert!(!error.contains('\n'), "{error}");
        assert!(!error.contains("hush"), "{error}");
    }
}

#[test]
fn any_postgres_setting_rules_out_sqlite() {
    let database = |values| {
        Settings::from_values(values)
            .unwrap()
            .store
            .database
            .to_string()
    };
    assert_eq!(database(&[("HUB_DATA_DIR", "here")]), "SQLite in here");
    assert_eq!(
        database(&[("HUB_DATA_DIR", "here"), ("POSTGRES_PASSWORD", "x")]),
        "Postgres at localhost:5432, database websub, user websub"
    );
    assert_eq!(
        database(&[
            ("DATABASE_URL", "postgres://u:p@h:1/d"),
            ("POSTGRES_DB", "x")
        ]),
        "Postgres at h:1, database d, user u"
    );
}

#[test]
fn a_trailing_slash_makes_no_difference() {
    let read = |slash: &str| {
        let url = format!("http://a.test/x{slash}");
        let values = ["HUB_URL", "STA_ROOT_URL", "PUBLISHER_URL"].map(|name| (name, url.as_str()));
        format!("{:?}", Settings::from_values(&values).unwrap())
    };
    assert_eq!(read("/"), read(""));
}

#[test]
fn the_longest_root_wins() {
    let table = |name: &str, root: &str| {
        format!("[[publishers]]\nname = '{name}'\nroot_url = '{root}'\nmqtt_url = 'mqtt://b'\n")
    };
    let text = table("outer", "http://a.test/") + &table("inner", "http://a.test/in");
    let settings = from_toml(&text).unwrap();
    let owner = |url| {
        let topic = TopicKey::of_url(url).unwrap();
        let publisher = settings.publishers.of(&topic)?;
        Some(publisher.name.as_str())
    };
    assert_eq!(owner("http://a.test/in/x"), Some("inner"));
    assert_eq!(owner("http://a.test/inner"), Some("outer"));
    assert_eq!(owner("http://b.test/in/x"), None);
}

#[test]
fn a_misspelled_variable_brings_a_warning() {
    let settings =
        Settings::from_values(&[("HUB_OPS_TOKN", "x"), ("HUB_SERVICE_HOST", "y")]).unwrap();
    assert_eq!(
        settings.warnings,
        ["HUB_OPS_TOKN is not a setting and is ignored; did you mean HUB_OPS_TOKEN?"]
    );
}

fn error_of(values: &[(&str, &str)]) -> String {
    match Settings::from_values(values) {
        Ok(_) => panic!("{values:?} are accepted"),
        Err(error) => error.to_string(),
    }
}

#[test]
fn an_empty_subscribe_token_is_an_error_wherever_it_is_given() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("file");
    for blank in ["", " \t", "\"\"", "' '"] {
        for name in ["HUB_SUBSCRIBE_TOKEN", "HUB_SUBSCRIBE_TOKEN_FILE"] {
            let error = error_of(&[(name, blank), ("HUB_PUBLIC_TOPICS", "/topics/open")]);
            assert!(error.starts_with(&format!("{name} is empty")), "{error}");
        }

        std::fs::write(&file, format!("HUB_SUBSCRIBE_TOKEN={blank}\n")).unwrap();
        let error = Settings::read(&gather::gather(&file, &[]).unwrap()).unwrap_err();
        assert!(error.to_string().contains("in .env is empty"), "{error}");

        std::fs::write(&file, blank).unwrap();
        let error = error_of(&[("HUB_SUBSCRIBE_TOKEN_FILE", file.to_str().unwrap())]);
        assert!(error.ends_with("file is empty"), "{error}");
    }
    for line in [
        "subscribe_token = ''",
        "subscribe_token = ' '",
        "subscribe_token = []",
        "subscribe_token_file = ''",
    ] {
        let error = from_toml(&format!("[hub]\n{line}")).unwrap_err();
        assert!(error.to_string().contains("hub.toml is empty"), "{error}");
    }
}

#[test]
fn taking_the_last_public_topic_away_does_not_open_the_hub() {
    for nothing in ["", " , "] {
        let public = ("HUB_PUBLIC_TOPICS", nothing);
        assert!(error_of(&[public]).contains("lists nothing"));
        assert!(Settings::from_values(&[public, ("HUB_SUBSCRIBE_TOKEN", "x")]).is_ok());
    }
    let error = from_toml("[hub]\npublic_topics = []").unwrap_err();
    assert!(error.to_string().contains("lists nothing"), "{error}");
}

#[test]
fn an_empty_variable_leaves_the_token_that_is_given_elsewhere() {
    let values = [("HUB_SUBSCRIBE_TOKEN", "x"), ("HUB_SUBSCRIBE_TOKEN", "")];
    let settings = Settings::from_values(&values).unwrap();
    assert!(settings.subscribe_token.unwrap().matches(b"x"));
}

#[test]
fn a_pair_of_quotes_is_no_token() {
    let settings = Settings::from_values(&[("HUB_OPS_TOKEN", "\"\"")]).unwrap();
    assert!(settings.ops_token.is_none());
}

#[test]
fn a_misspelling_that_would_leave_the_hub_open_is_an_error() {
    let of_token = [
        "HUB_SUBSCRIBER_TOKEN",
        "HUB_SUBSCRIPTION_TOKEN",
        "HUB_SUBSCIRBE_TOKN",
        "HUB_SUB_TOKEN",
        "HUB_TOKEN",
        "HBU_SUBSCRIBE_TOKEN",
        "SUBSCRIBE_TOKEN",
        "hub_subscribe_token",
        "Hub.Subscribe-Token",
        "HUB_SUBSCRIBE_TOKEN ",
        "HUB_SUBSCRIBER_TOKEN_FILE",
        "HUB_SUBSCRIBE_TOKEN_FLIE",
        "HUB_SUBSCRIBE_TOKEN_PATH",
    ];
    let of_topics = [
        "HUB_PUBLIC_TOPIC",
        "PUBLIC_TOPICS",
        "HUB_PUBLIC_TOPICS_FILE",
    ];
    for (setting, names) in [
        ("HUB_SUBSCRIBE_TOKEN", &of_token[..]),
        ("HUB_PUBLIC_TOPICS", &of_topics),
        (
            "HUB_CONFIG",
            &["HUB_CONFG", "HUB_CONFIG_FILE", "hub_config"],
        ),
        ("HUB_BIND", &["HUB_BIDN"]),
    ] {
        for name in names {
            assert_eq!(
                error_of(&[(name, "hush")]),
                format!("{name}: unknown setting; did you mean {setting}?")
            );
            let closed = Settings::from_values(&[(name, "hush"), ("HUB_SUBSCRIBE_TOKEN", "x")]);
            assert!(closed.is_ok(), "{name}");
        }
    }
}

#[test]
fn the_variables_of_other_programs_do_not_stop_an_open_hub() {
    for name in [
        "HUB_SERVICE_HOST",
        "HUB_SERVICE_PORT_HTTP",
        "HUB_PORT_4000_TCP_ADDR",
        "HUB_CONFIG_SERVICE_HOST",
        "HUB_SUBSCRIBER_SERVICE_HOST",
        "HUB_MODE",
        "HUB_OPS_PORT",
        "HUB_PUBLIC_URL",
        "HUBSPOT_TOKEN",
        "GITHUB_TOKEN",
        "DOCKER_HUB_TOKEN",
        "KUBECONFIG",
        "DB_CONFIG",
        "CONFIG_FILE",
        "PATH",
    ] {
        let settings = Settings::from_values(&[(name, "x")]);
        assert!(settings.is_ok(), "{name}: {settings:?}");
    }
}

#[test]
fn the_example_for_compose_is_accepted_as_it_is() {
    let example = Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/docker/.env.example"));
    Settings::read(&gather::gather(example, &[]).unwrap()).unwrap();
}

#[test]
fn a_list_with_another_separator_is_refused() {
    for separator in [";", " ", "; ", "|", "\n"] {
        for (name, items) in [
            (
                "HUB_CORS_ORIGINS",
                ["https://a.example/", "https://b.example"],
            ),
            ("HUB_PUBLIC_TOPICS", ["/topics/a", "/topics/b"]),
            ("STA_DENIED_OPTIONS", ["$top", "$skip"]),
            ("CALLBACK_ALLOWED_NETS", ["10.0.0.0/8", "::1"]),
        ] {
            let error = error_of(&[(name, &items.join(separator))]);
            assert!(
                error.contains(name) && error.contains("commas separate a list"),
                "{error}"
            );
            Settings::from_values(&[(name, &items.join(", "))]).unwrap();
        }
    }
    for headers in ["A: 1, B: 2", "A: 1;B:2"] {
        assert!(error_of(&[("STA_HEADERS", headers)]).contains("line breaks"));
    }
    let topic = "http://localhost:8080/FROST-Server/v1.1/Things?$filter=name eq 'https://a'";
    let header = "Accept: text/html, application/json;q=0.9";
    Settings::from_values(&[("HUB_PUBLIC_TOPICS", topic), ("STA_HEADERS", header)]).unwrap();
}

#[test]
fn compose_builds_an_image_for_each_version() {
    let tag = concat!("websub-hub:", env!("CARGO_PKG_VERSION"), "}");
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docker/compose.yaml");
    assert!(std::fs::read_to_string(path).unwrap().contains(tag));
}
