use super::*;

const SECRET: &str = "hunter2";
/// Each has `SECRET` where the tool takes a credential, and the host `mirror.test` in a setting.
const SAMPLES: [(Format, &str); 13] = [
    (Format::Ini, "@a:registry=https://mirror.test/\n//mirror.test/:_authToken=hunter2\n"),
    (Format::Ini, "registry = \"https://me:hunter2@mirror.test/\" ; was hunter2\n"),
    (Format::Ini, "GOPROXY=https://me:hunter2@mirror.test,direct\n"),
    (Format::PythonIni, "[global]\nextra-index-url:\n  https://a.test/\n  https://hunter2@mirror.test/simple\n"),
    (Format::Properties, "repo=https\\://mirror.test/\nrepoPassword : hun\\\n  ter2\n"),
    (Format::Words, "registry \"https://mirror.test\"\n\"//mirror.test/:_authToken\" \"hunter2\"\n"),
    (Format::Toml, "[registries.a]\nindex = 'sparse+https://mirror.test/'\ntoken = '''\nBearer hunter2''' # hunter2\n"),
    (Format::Toml, "[install.scopes]\na = { url = 'https://mirror.test', password = \"hunter\\u0032\" }\n"),
    (
        Format::Yaml,
        "npmScopes:\n  a:\n    npmRegistryServer: https://mirror.test\n    npmAuthToken: >-\n      hunter2\n",
    ),
    (Format::Yaml, "channels: ['https://me:hunter2@mirror.test/main']\n"),
    (Format::Xml, "<s><url>https://mirror.test</url><!-- hunter2 --><password>\n<![CDATA[hunter2]]></password></s>"),
    (
        Format::Xml,
        "<s><url>https://mirror.test</url><httpHeaders><p><name>Private-Token</name><value>hunter2</value></p></httpHeaders></s>",
    ),
    (Format::Ini, "registry=https://mirror.test/\n_auth='hunter2'\n"),
];

fn bound(value: &str) -> Option<String> {
    (value == SECRET).then(|| "placeholder".into())
}

fn unbound(format: Format, text: &str) -> Scrubbed {
    scrub(format, text.as_bytes(), &no_placeholders).unwrap()
}

#[test]
fn only_the_secret_goes_however_the_file_is_saved() {
    for (format, sample) in SAMPLES {
        let wide = format!("\u{feff}{sample}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let saved =
            [sample.into(), format!("\u{feff}{sample}"), sample.replace('\n', "\r\n"), sample.replace('\n', "\r")];
        for content in saved.map(String::into_bytes).into_iter().chain([wide]) {
            let Scrubbed { text, findings } = scrub(format, &content, &no_placeholders).unwrap();
            assert!(text.contains("mirror.test") && !text.contains("hun") && !text.contains("ter2"), "{text}");
            assert!(findings.secrets.len() == 1 && findings.unsure.is_empty(), "{sample}");
        }
    }
}

#[test]
fn a_bound_secret_becomes_its_placeholder() {
    for (format, sample) in SAMPLES.into_iter().chain([(Format::Netrc, "machine a.test\nlogin me\npassword hunter2")]) {
        let text = scrub(format, sample.as_bytes(), &bound).unwrap().text;
        assert!(text.contains("placeholder") && !text.contains("hun"), "{text}");
    }
    let encoded = scrub(Format::Ini, b"//a.test/:_password=aHVudGVyMg==", &bound).unwrap();
    assert_eq!(encoded.text, "//a.test/:_password=cGxhY2Vob2xkZXI=\n");
}

#[test]
fn what_may_be_a_secret_goes_and_is_named() {
    for (format, sample) in [
        (Format::Ini, "hunter2"),
        (Format::Ini, "registry=https://me:hunter2/x@a.test/"),
        (Format::Ini, "registry=https://me:12,hunter2@a.test/"),
        (Format::Ini, "registry=https://a.test/hunter2hunter2hunter2/npm"),
        (Format::Ini, "registry=https://a.test/?t=hunter2"),
        (Format::Ini, "//me:hunter2@a.test/:always-auth=true"),
        (Format::Ini, "a=b;_authToken=hunter2"),
        (Format::Properties, "nexus=hunter2"),
        (Format::Properties, "org.gradle.jvmargs=-Xmx1g -Dhttp.proxyPassword=hunter2"),
        (Format::Toml, "[env]\nSHOP = 'hunter2'"),
        (Format::Toml, "[registry]\ncredential-provider = ['x', '--token', 'hunter2']"),
        (Format::Yaml, "channels: ['https://a.test/t/hunter2/main']"),
        (Format::Xml, "<s><properties><shop>hunter2</shop></properties></s>"),
        (Format::Ssh, "ProxyCommand sshpass -p hunter2 ssh jump"),
    ] {
        let Scrubbed { text, findings } = unbound(format, sample);
        assert!(!text.contains(SECRET) && findings.unsure.len() == 1, "{sample}: {text}");
        assert!(!findings.unsure.concat().contains(SECRET));
    }
}

#[test]
fn ordinary_settings_stay_as_they_are() {
    for (format, sample) in [
        (
            Format::Ini,
            "//a.test/:_authToken=${NPM_TOKEN}\nalways-auth=true\ninit-author-email=me@a.test\nauth-type=web\n",
        ),
        (Format::Ini, "@auth:registry=https://a.test/@auth/\nGOPROXY=https://a.test,direct\nGOFLAGS=-mod=mod\n"),
        (Format::Properties, "org.gradle.jvmargs=-Xmx2g -Dfile.encoding=UTF-8\nrepoUser=me\nfast=true\n"),
        (Format::Words, "nodejs 22.1.0\n3.12\n"),
        (Format::Toml, "[tools]\ngit-secret = \"0.5\"\n\n[env]\nNODE_ENV = \"development\"\n"),
        (Format::Ssh, "Host a\nProxyJump me@b.test\nHostKeyAlgorithms +ssh-rsa\nPasswordAuthentication no\n"),
    ] {
        let Scrubbed { text, findings } = unbound(format, sample);
        assert_eq!((&*text, findings.secrets.len(), findings.unsure.len()), (sample, 0, 0));
    }
}

#[test]
fn a_proxy_and_a_default_in_a_reference_are_left_out() {
    assert_eq!(unbound(Format::Ini, "https-proxy=http://a.test:3128\n_authToken=${A:-hunter2}\na=b").text, "a=b\n");
}

#[test]
fn a_file_that_cannot_be_judged_is_refused_without_its_content() {
    let deep = "<a>".repeat(100_000);
    for (format, content, words) in [
        (Format::Toml, "a = 1\ntoken = hunter2", "TOML at line 2"),
        (Format::Yaml, "a: [hunter2", "YAML"),
        (Format::Xml, "<a>\n<password>hunter2</a>", "XML at line 2"),
        (Format::Xml, &deep, "levels deep"),
        (Format::Toml, &format!("a = {}", "[".repeat(100_000)), "TOML"),
        (Format::Yaml, &format!("a: {}", "[".repeat(100_000)), "YAML"),
        (Format::Ini, "ab\0\0\0hunter2", "not text"),
        (Format::Ini, &"#".repeat(FILE_BYTES as usize + 1), "over the limit"),
    ] {
        let error = scrub(format, content.as_bytes(), &no_placeholders).err().unwrap();
        assert!(error.contains(words) && !error.contains(SECRET), "{error}");
    }
}
