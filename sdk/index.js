"use strict";

exports.RealmError = require("./lib/error.js").RealmError;
exports.SandboxManager = require("./lib/manager.js").SandboxManager;
exports.SandboxViolationStore = require("./lib/violations.js").SandboxViolationStore;
exports.openWorkspace = require("./lib/workspace.js").openWorkspace;
