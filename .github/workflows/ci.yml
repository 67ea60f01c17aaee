name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  verify:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - uses: Swatinem/rust-cache@v2
      - name: Let unprivileged programs create user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  # The only place where the macOS backend meets a Mac. Its binary exists only if these tests have passed against it.
  macos:
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - uses: Swatinem/rust-cache@v2
      - name: Build it, with the version that it would be released as
        run: |
          version=$(.ci/next-version)
          [ -z "$version" ] || sed -i '' "1,/^version = /s/^version = .*/version = \"$version\"/" Cargo.toml
          cargo update --workspace
          cargo build --locked --release
      - name: Run the table of settings, and the backend's other tests
        env:
          REALM_TEST_BINARY: ${{ github.workspace }}/target/aarch64-apple-darwin/release/realm
          REALM_TEST_STRICT: none
        run: cargo test --locked --test seatbelt
      - uses: actions/upload-artifact@v4
        with:
          name: macos
          path: target/aarch64-apple-darwin/release/realm

  # If only the macOS job has failed, the release goes ahead without its binary.
  release:
    if: ${{ !cancelled() && github.event_name == 'push' && needs.verify.result == 'success' }}
    needs: [verify, macos]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    concurrency: release
    environment: github-pages
    permissions:
      contents: write
      pages: write
      id-token: write
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - name: Choose the version
        run: |
          version=$(.ci/next-version)
          echo "VERSION=$version" >> "$GITHUB_ENV"
      - uses: taiki-e/install-action@v2
        if: env.VERSION != ''
        with:
          tool: git-cliff
      - name: Set the version and write the changelog
        if: env.VERSION != ''
        run: |
          sed -i "0,/^version = .*/s//version = \"$VERSION\"/" Cargo.toml
          cargo update --workspace
          npm --prefix sdk pkg set "version=$VERSION"
          git-cliff --config .ci/cliff.toml --tag "v$VERSION" --output CHANGELOG.md
          git-cliff --config .ci/cliff.toml --tag "v$VERSION" --unreleased --strip all --output "$RUNNER_TEMP/notes.md"
      - uses: actions/download-artifact@v4
        if: env.VERSION != '' && needs.macos.result == 'success'
        with:
          name: macos
          path: ${{ runner.temp }}/macos
      - name: Build static binaries, and the Node library
        if: env.VERSION != ''
        env:
          CARGO_TARGET_AARCH64_UNKNOWN_LINUX_MUSL_LINKER: rust-lld
        run: |
          binaries=()
          for architecture in x86_64 aarch64; do
            rustup target add "$architecture-unknown-linux-musl"
            cargo build --locked --release --target "$architecture-unknown-linux-musl"
            binaries+=("$architecture-linux=target/$architecture-unknown-linux-musl/release/realm")
          done
          [ ! -e "$RUNNER_TEMP/macos/realm" ] || binaries+=("aarch64-macos=$RUNNER_TEMP/macos/realm")
          mkdir "$RUNNER_TEMP/release"
          npm pack ./sdk --pack-destination "$RUNNER_TEMP/release"
          .ci/package "$RUNNER_TEMP/release" "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/v$VERSION" "${binaries[@]}"
      - name: Run the suite against the binary that will be published
        if: env.VERSION != ''
        run: |
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
          REALM_TEST_BINARY="$RUNNER_TEMP/release/realm-x86_64-linux" cargo test --locked --test suite -- --skip project::
      # The push is refused if main has moved on. The newer commit's run then releases both.
      - name: Tag and publish
        if: env.VERSION != ''
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git config user.name "github-actions[bot]"
          git config user.email "github-actions[bot]@users.noreply.github.com"
          git commit -am "chore(release): $VERSION"
          git tag "v$VERSION"
          git push --atomic origin HEAD:main "v$VERSION"
          gh release create "v$VERSION" --verify-tag --notes-file "$RUNNER_TEMP/notes.md" "$RUNNER_TEMP"/release/* LICENSE NOTICE
      - name: Gather the manual
        run: git archive --prefix=site/ HEAD README.md CHANGELOG.md AGENTS.md LICENSE NOTICE docs policy sdk/README.md | tar x
      - uses: actions/jekyll-build-pages@v1
        with:
          source: site
      - uses: actions/upload-pages-artifact@v3
      - uses: actions/deploy-pages@v4
