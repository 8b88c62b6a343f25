import { expect, test } from "vitest";
import { renderUserData } from "../../../src/drivers/shared/cloud-config.js";
import { keyDigests, removedKeyWarnings, userDataWarnings } from "../../../src/drivers/shared/cloud-config-warnings.js";
import type { DesiredCloudInit, DesiredVm } from "../../../src/model/desired.js";

const [ANNA, BO] = ["ssh-ed25519 AAAAanna a@home", "ssh-ed25519 AAAAbo b@home"];
const vmWith = (cloudInit: DesiredCloudInit, more = {}) => ({ name: "db", cloudInit, ...more }) as DesiredVm;

test.each([
  ["Talos", "version: v1alpha1\nmachine:\n  type: worker\n"],
  ["Ignition", '{"ignition":{"version":"3.3.0"}}'],
  ["PowerShell", "#ps1_sysnative\necho hello\n"],
])("user data for %s is passed unchanged beside keys, with a warning", (_, userData) => {
  expect(renderUserData({ sshKeys: [ANNA], userData })).toBe(userData);
  expect(userDataWarnings(vmWith({ sshKeys: [ANNA], userData }))).toEqual([expect.stringMatching(/db.*sshKeys/)]);
  expect(userDataWarnings(vmWith({ userData }))).toEqual([]);
});

test("a byte order mark does not hide the first line", () => {
  const userData = "#cloud-config\r\npackages: [git]\r\n";
  for (const sshKeys of [[], [ANNA]]) {
    expect(renderUserData({ sshKeys, userData: `\ufeff${userData}` })).toBe(renderUserData({ sshKeys, userData }));
  }
});

test.each<[string, DesiredCloudInit, RegExp | undefined]>([
  ["user: {name: app}", { user: "ops" }, /overrules cloudInit.user/],
  ["user: {shell: /bin/sh}", { user: "ops" }, undefined],
  ["ssh_authorized_keys:", { sshKeys: [ANNA] }, /overrules cloudInit.sshKeys/],
  ["ssh_authorized_keys: [other]", { sshKeys: [ANNA] }, undefined],
  ["users: app", { sshKeys: [ANNA] }, /reach no account/],
  ["users: [app]", { sshKeys: [ANNA] }, undefined],
  ["fs_setup: [{device: /dev/vdb, partition: none}]", {}, /formats a disk/],
  ["disk_setup: {/dev/vdb: {overwrite: true}}", {}, /formats a disk/],
  ["fs_setup: [{device: /dev/vdb, partition: auto}]", {}, undefined],
  ["a: *nowhere", { user: "ops" }, undefined],
])("the plan says what user data with %s undoes", (line, fields, expected) => {
  const vm = vmWith({ ...fields, userData: `#cloud-config\n${line}\n` }, { disks: [{ name: "data" }] });
  expect(userDataWarnings(vm)).toEqual(expected ? [expect.stringMatching(expected)] : []);
});

test("a removed key is warned of, but not an added one or a new comment", () => {
  const earlier = keyDigests([ANNA]);
  expect(removedKeyWarnings(vmWith({ sshKeys: [BO] }), earlier)).toEqual([expect.stringMatching(/still log in to db/)]);
  expect(removedKeyWarnings(vmWith({ sshKeys: [ANNA.replace("home", "work"), BO] }), earlier)).toEqual([]);
  expect(removedKeyWarnings(vmWith({ sshKeys: [BO] }), undefined)).toHaveLength(1);
});
