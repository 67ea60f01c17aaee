//! Which values of a dotenv file commands may see. The key must name a kind of setting, and the value must have the
//! shape of that kind. Each list here is of words, with spaces between them.

/// A key that has one of these in it names a secret.
const SECRET_PARTS: &str = "SECRET TOKEN PASS PWD KEY AUTH CRED PRIVATE SALT PEPPER SEED MNEMONIC SIGN CERT HASH HOOK \
    LICENSE LICENCE COOKIE BEARER CIPHER CRYPT";
/// The same, but only as whole words, since harmless words contain them.
const SECRET_WORDS: &str = "PIN PW PSK OTP TOTP CODE DSN JWT SID SSN CVV CARD PAT USER USERNAME LOGIN ACCOUNT";
/// A key that ends with one of these says something about a secret, as `TOKEN_TTL` does, and does not hold it.
const ABOUT_A_SECRET: &str = "ENABLED DISABLED REQUIRED TTL TIMEOUT EXPIRY EXPIRES IN LIFETIME LENGTH ROUNDS TOKENS \
    PORT SECONDS MINUTES HOURS DAYS";
const QUANTITIES: &str = "PORT TIMEOUT TTL INTERVAL DELAY EXPIRY EXPIRES LIFETIME DURATION AGE MS SECONDS MINUTES \
    HOURS DAYS MAX MIN LIMIT SIZE LENGTH COUNT RETRIES ATTEMPTS WORKERS THREADS CONCURRENCY POOL ROUNDS RATE LEVEL \
    VERSION DB TEMPERATURE SAMPLE RATIO";
const ALGORITHMS: &str = "HS256 HS384 HS512 RS256 RS384 RS512 ES256 ES384 ES512 EdDSA sha256 sha512 bcrypt argon2";
const UNITS: &str = "ms s m h d w k kb mb gb";
const SWITCHES: &str = "true false yes no on off 0 1 null none";
const CHOICE_KEYS: &str = "ENV ENVIRONMENT STAGE MODE PROFILE LEVEL LOG DEBUG FORMAT DRIVER CONNECTION DIALECT CLIENT \
    ENGINE BACKEND ADAPTER PROVIDER TYPE CHANNEL STORE DISK MAILER PROTOCOL SCHEME HOST HOSTNAME CONFIG";
const CHOICES: &str = "development dev production prod staging test testing local preview ci sandbox trace debug info \
    notice warn warning error fatal critical silent verbose json text pretty console stack single daily file log sync \
    array memory database db cache redis memcached postgres postgresql pgsql pg mysql mariadb sqlite sqlite3 mongo \
    mongodb s3 smtp http https";
const NAME_KEYS: &str = "NAME TITLE DATABASE DB SCHEMA REGION TZ TIMEZONE LANG LANGUAGE LOCALE CURRENCY MODEL MODULE \
    DIR FOLDER FILE PYTHONPATH APP THEME";
/// Bundlers put the value of a key that starts like this into the page that every visitor gets.
const PUBLIC_PREFIXES: &str = "VITE_ NEXT_PUBLIC_ NUXT_PUBLIC_ EXPO_PUBLIC_ REACT_APP_ VUE_APP_ GATSBY_";
const HOST_KEYS: &str = "HOST HOSTS HOSTNAME DOMAIN ADDR ADDRESS BIND SERVER";
const URL_KEYS: &str = "URL URI ORIGIN ORIGINS ENDPOINT BASE HOST";
const LOOPBACK: &str = "localhost 127.0.0.1 0.0.0.0 ::1 [::1]";
/// The path of another machine's URL is often its password, so only these pass there.
const PATH_WORDS: &str = "api graphql rest v1 v2 v3 v4 v1beta";
pub(super) const SCHEMES: &str = "http https ws wss postgres postgresql mysql mariadb mssql sqlserver mongodb redis \
    rediss amqp amqps smtp smtps nats grpc s3 sqlite";

const WORD_LETTERS: usize = 12;
const MOST_WORDS: usize = 5;
const NUMBER_DIGITS: usize = 8;

pub fn is_harmless(key: &str, value: &str) -> bool {
    let key = key.to_ascii_uppercase();
    let words: Vec<&str> = key.split(['_', '.', '-']).collect();
    let has_word = |list| words.iter().any(|word| is_in(list, word));
    let ends_with = |list| words.last().is_some_and(|word| is_in(list, word));
    let is_setting = is_in(SWITCHES, value) || (has_word(QUANTITIES) && is_quantity(value));
    if value.is_empty() || (ends_with("ALGORITHM ALG") && is_in(ALGORITHMS, value)) {
        return true;
    }
    if has_word(SECRET_WORDS) || SECRET_PARTS.split_whitespace().any(|part| key.contains(part)) {
        return is_setting && ends_with(ABOUT_A_SECRET);
    }
    let is_public = PUBLIC_PREFIXES.split_whitespace().any(|prefix| key.starts_with(prefix));
    is_setting
        || (is_public && is_plain_name(&value.replace([',', '!', '?'], " ")))
        || (ends_with(CHOICE_KEYS) && is_in(CHOICES, value))
        || (ends_with(NAME_KEYS) && is_plain_name(value))
        || (ends_with(HOST_KEYS) && value.split(',').all(|one| one == "*" || is_plain_address(one)))
        || (ends_with(URL_KEYS) && value.split(',').all(|one| one == "*" || is_plain_url(one)))
}

pub(super) fn is_in(list: &str, word: &str) -> bool {
    list.split_whitespace().any(|listed| listed.eq_ignore_ascii_case(word))
}

/// Such as `3000`, `0.5` or `15m`.
fn is_quantity(value: &str) -> bool {
    let (number, unit) = value.split_at(value.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(value.len()));
    (1..=NUMBER_DIGITS).contains(&number.len()) && (unit.is_empty() || is_in(UNITS, unit))
}

/// A few short words, such as `My App`, `us-east-1` or `Europe/Paris`.
fn is_plain_name(value: &str) -> bool {
    let is_word = |word: &str| {
        let is_lower = |text: &str| text.bytes().all(|byte| byte.is_ascii_lowercase());
        let is_tiny = word.len() <= 3 && word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        let tail = word.strip_prefix(|first: char| first.is_ascii_alphabetic());
        is_tiny || (word.len() <= WORD_LETTERS && tail.is_some_and(is_lower))
    };
    let words = || value.split([' ', '-', '_', '.', '/']).filter(|word| !word.is_empty());
    words().count() <= MOST_WORDS && words().all(is_word)
}

fn without_port(address: &str) -> &str {
    address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(address, |(host, _)| host)
}

fn is_loopback(address: &str) -> bool {
    is_in(LOOPBACK, address) || is_in(LOOPBACK, without_port(address))
}

/// A host, with or without a port.
fn is_plain_address(address: &str) -> bool {
    let host = without_port(address);
    let is_domain = host.contains('.') && !host.contains([' ', '/', '_']) && !host.contains(char::is_uppercase);
    is_loopback(address) || is_in(CHOICES, host) || (is_domain && is_plain_name(host))
}

/// A URL with no user, query or fragment.
fn is_plain_url(url: &str) -> bool {
    if let Some(path) = url.strip_prefix("sqlite:").or_else(|| url.strip_prefix("file:")) {
        return is_plain_name(path.trim_end_matches("sqlite3"));
    }
    let is_common = |part: &str| part.is_empty() || is_in(PATH_WORDS, part);
    let Some((scheme, rest)) = url.split_once("://") else {
        return url.starts_with('/') && url.split('/').all(is_common);
    };
    let (address, path) = rest.split_once('/').unwrap_or((rest, ""));
    let is_local_service = is_loopback(address) && !scheme.starts_with("http");
    is_in(SCHEMES, scheme)
        && is_plain_address(address)
        && (path.split('/').all(is_common) || (is_local_service && is_plain_name(path)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn passes(line: &str) -> bool {
        let (key, value) = line.split_once('=').unwrap();
        is_harmless(key, value)
    }

    #[test]
    fn ordinary_settings_pass() {
        let lines = "PORT=3000 db_port=5432 DEBUG=True FEATURE_X=1 NODE_ENV=production LOG_LEVEL=debug API_KEY= \
            TOKEN_TTL=15m AUTH_ENABLED=false MAX_TOKENS=4096 HOST=0.0.0.0 DB_HOST=db.example.com DB_NAME=shop_dev \
            AWS_REGION=us-east-1 TZ=Europe/Paris API_URL=https://api.example.com/v1 REDIS_URL=redis://localhost:6379/0 \
            DATABASE_URL=sqlite:///db.sqlite3 CORS_ORIGINS=http://localhost:3000,http://[::1]:80 OPENAI_MODEL=gpt-4o \
            JWT_ALGORITHM=HS256 DJANGO_SETTINGS_MODULE=app.settings ALLOWED_HOSTS=* VITE_API_URL=/api TRACES_SAMPLE=0.25 \
            KEYCLOAK_PORT=8080 ACCESS_TOKEN_EXPIRE_MINUTES=30 FLASK_APP=flaskr FLASK_CONFIG=development \
            VITE_BASE_PATH=/app VITE_FEATURE_FLAGS=dark,beta NEXT_PUBLIC_GREETING=Hello!";
        lines.split_whitespace().for_each(|line| assert!(passes(line), "{line}"));
    }

    #[test]
    fn neither_a_harmless_name_nor_a_harmless_shape_is_enough() {
        let lines = "PASSWORD=3000 DB_PASS=true PIN=1234 PIN_LIMIT=1234 apiKey=development THING=1234 THING=word \
            PORT=hunter2 PORT=4111111111111111 NODE_ENV=swordfish HOST=swordfish APP_NAME=hunter2 USER_NAME=alice \
            APP_NAME=xKqPzRtw SECRET_URL=https://example.com DATABASE_URL=postgres://me:pw@localhost/db \
            API_URL=https://example.com/?key=a API_URL=https://example.com#a SLACK_URL=https://example.com/topic \
            API_URL=https://a1b2c3d4e5.example.com API_URL=http://localhost:1@example.com TOKEN_TTL=swordfish \
            VITE_API_KEY=swordfish VITE_SENTRY=xKqPzRtw9 FLASK_CONFIG=swordfish";
        lines.split_whitespace().for_each(|line| assert!(!passes(line), "{line}"));
    }
}
