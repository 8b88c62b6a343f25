import fc from "fast-check";
import { XMLParser, XMLValidator } from "fast-xml-parser";
import { describe, expect, test } from "vitest";
import { isDroverError } from "../../../src/base/errors.js";
import { withoutFittings } from "../../../src/drivers/libvirt/domain/fittings.js";
import { addHatch, removeHatch, withoutPasswords } from "../../../src/drivers/libvirt/domain/hatch.js";
import { readDisks, readLayout } from "../../../src/drivers/libvirt/domain/layout.js";
import { setCpus, setMemory } from "../../../src/drivers/libvirt/domain/machine.js";
import { packPrevious, restoreDefinition, unpackPrevious } from "../../../src/drivers/libvirt/domain/previous.js";
import { readRecord, setRecord } from "../../../src/drivers/libvirt/domain/record.js";
import { readName } from "../../../src/drivers/libvirt/storage/names.js";
import { element, formatXml, parseXml, type XmlElement } from "../../../src/drivers/libvirt/xml.js";
import { markedDomain } from "./fake-daemon.js";

const SEEDED = { seed: 9, numRuns: 300 };
const pieces = ["<", ">", "&", '"', "'", "]]>", "&amp;", "<!--", "$(x)", "\n", "\t", " ", "é", "😀", "a"];
const hostile = fc.array(fc.constantFrom(...pieces), { minLength: 1 }).map((parts) => parts.join(""));

function edited(xml: string, edit: (definition: XmlElement) => void): string {
  const definition = parseXml(xml);
  edit(definition);
  return formatXml(definition).replaceAll('"', "'");
}

describe("XML", () => {
  test("any text stays text, as another parser sees it too", () => {
    const other = new XMLParser({
      ignoreAttributes: false,
      attributeNamePrefix: "",
      trimValues: false,
      htmlEntities: true,
      parseTagValue: false,
    });
    const property = fc.property(hostile, hostile, (text, value) => {
      const node = element("domain", { value }, element("name", {}, text));
      expect(parseXml(formatXml(node))).toEqual(node);
      expect(XMLValidator.validate(formatXml(node))).toBe(true);
      expect(other.parse(formatXml(node))).toEqual({ domain: { value, name: text } });
    });
    fc.assert(property, SEEDED);
  });

  test("a damaged document gives a tree or one of Drover's errors", () => {
    const whole = `<?xml version="1.0"?><a x='1' y="&lt;"><!-- c --><b/>t&#x41;<c><![CDATA[<]]></c></a>`;
    expect(formatXml(parseXml(whole))).toBe('<a x="1" y="&#60;"><b/>tA<c>&#60;</c></a>');
    const property = fc.property(fc.nat(whole.length), fc.nat(5), fc.option(hostile), (at, cut, inserted) => {
      try {
        parseXml(whole.slice(0, at) + (inserted ?? "") + whole.slice(at + cut));
      } catch (error) {
        expect(isDroverError(error, "protocol")).toBe(true);
      }
    });
    fc.assert(property, SEEDED);
  });

  test.each(["", "<a>", "<a></b>", "<a/><b/>", "<a>&nbsp;</a>", "<a x=1/>", "<!DOCTYPE a []><a/>", "<a>".repeat(300)])(
    "%.20s is refused",
    (xml) => expect(() => parseXml(xml)).toThrow(/not well formed/),
  );
});

describe("the record", () => {
  test("comes back as it was written, beside another program's metadata", () => {
    const property = fc.property(hostile, (text) => {
      const record = { mark: { ...markedDomain().mark, key: text }, notes: { tags: [text, "\u0001"] } };
      const definition = parseXml("<domain><metadata><x:a xmlns:x='urn:x'>kept</x:a></metadata></domain>");
      setRecord(definition, { notes: {} });
      setRecord(definition, record);
      expect(readRecord(parseXml(formatXml(definition)))).toEqual(record);
      expect(formatXml(definition)).toContain(">kept<");
    });
    fc.assert(property, SEEDED);
  });

  test("is unreadable, not absent, when its mark or its notes are damaged", () => {
    const definition = parseXml("<domain/>");
    setRecord(definition, { mark: markedDomain().mark, notes: { retired: true } });
    for (const [good, bad] of [
      ['{"drover"', "{"],
      ['"retired":true', '"retired":7'],
    ] as const) {
      const { mark, unreadableMark } = readRecord(parseXml(formatXml(definition).replace(good, bad)));
      expect([mark, unreadableMark?.error.code]).toEqual([undefined, "damaged-data"]);
    }
  });

  test("holds no console password, and a revert keeps the one that is set by then", () => {
    const withPassword = (passwd: string, memory: number): XmlElement =>
      parseXml(
        `<domain><memory>${memory}</memory><devices><graphics type='vnc' passwd='${passwd}'/></devices></domain>`,
      );
    const previous = unpackPrevious(packPrevious(withPassword("old", 1), undefined));
    expect(JSON.stringify(previous)).not.toContain("old");
    expect(restoreDefinition(previous, withPassword("new", 2))).toEqual(withPassword("new", 1));
    expect(withoutPasswords("<graphics passwd='x' type='vnc'/>")).toBe("<graphics type='vnc'/>");
  });
});

describe("a hand-made definition", () => {
  const numa = (a: string, b: string): string => `<numa><cell ${a}/><cell ${b}/></numa>`;

  test("keeps its spare CPUs, or gets a topology and cells that add up", () => {
    expect(edited("<domain><vcpu current='1'>4</vcpu></domain>", (it) => setCpus(it, 3))).toContain("current='3'>4<");
    const cpu = `<cpu><topology sockets='2' cores='1' threads='2'/>${numa("cpus='0-1'", "cpus='2-3'")}</cpu>`;
    const grown = (cpus: number): string => edited(`<domain><vcpu>4</vcpu>${cpu}</domain>`, (it) => setCpus(it, cpus));
    expect(grown(8)).toContain(`sockets='2' cores='2' threads='2'/>${numa("cpus='0-3'", "cpus='4-7'")}`);
    expect(grown(5)).toContain(`sockets='1' cores='5' threads='1'/>${numa("cpus='0-2'", "cpus='3-4'")}`);
  });

  test("counts its memory modules towards the new size", () => {
    const module = "<devices><memory><target><size>131072</size></target></memory></devices>";
    const xml = `<domain><maxMemory>524288</maxMemory><memory>393216</memory><cpu>${numa("id='0'", "id='1'")}</cpu>${module}</domain>`;
    const grown = edited(xml, (it) => setMemory(it, 1153));
    expect(grown).toContain(numa("id='0' memory='513' unit='MiB'", "id='1' memory='512' unit='MiB'"));
    expect(grown).toContain(`<maxMemory>${1153 * 2048}<`);
  });

  test("loses only the devices that the escape hatch added", () => {
    const hatch = "<domain><features><hyperv/></features><devices><rng model='virtio'/></devices></domain>";
    const own = "<domain><features><acpi/></features><devices><rng model='other'/></devices></domain>";
    const filledIn = edited(own, (it) => addHatch(it, hatch)).replace(
      "'virtio'/>",
      "'virtio'><address slot='5'/></rng>",
    );
    expect(filledIn).toMatch(/<acpi\/><hyperv\/>.*'other'.*'virtio'/);
    expect(edited(filledIn, (it) => removeHatch(it, hatch))).toBe(own);
  });

  test("has its root disk told by the boot order", () => {
    const disk = (dev: string, more = ""): string =>
      `<disk><source file='/${dev}'/><target dev='${dev}'/>${more}</disk>`;
    const disks = [disk("hda", "<readonly/>"), disk("sda"), disk("vda", "<boot order='1'/>")].join("");
    expect(readDisks(parseXml(`<domain><devices>${disks}</devices></domain>`)).map(({ role }) => role)).toEqual([
      "media",
      "data",
      "root",
    ]);
  });
});

test("only a volume with one of Drover's exact names belongs to a uid", () => {
  const { uuid } = markedDomain();
  expect(readName(`/pool/drover-${uuid}-data-a_b-1.qcow2`)).toEqual({ uid: uuid, role: "data", label: "a_b-1" });
  for (const name of [
    `drover-${uuid}-data-a.qcow2.bak`,
    `copy-drover-${uuid}-root-1.qcow2`,
    `drover-${uuid}-root-1.snap1`,
    "drover-image-0123.qcow2",
  ]) {
    expect(readName(name)).toBeUndefined();
  }
});

test("cutting the fittings from a daemon's XML changes nothing that a plan reads", () => {
  const xml = `<domain type='kvm' id='3'>
  <name>db</name>
  <description>one
  &lt;memory unit='KiB'&gt;
    two</description>
  <memory unit='KiB'>262144</memory>
  <currentMemory unit='KiB'>131072</currentMemory>
  <vcpu placement='static' current='2'>4</vcpu>
  <cputune>
    <shares>2048</shares>
  </cputune>
  <os firmware='efi'>
    <type arch='x86_64' machine='pc-q35-7.2'>hvm</type>
    <nvram>/var/lib/libvirt/qemu/nvram/first_VARS.fd</nvram>
  </os>
  <features>
    <acpi/>
  </features>
  <cpu mode='custom'>
    <model fallback='forbid'>qemu64</model>
  </cpu>
  <clock offset='utc'/>
  <on_crash>destroy</on_crash>
  <devices>
    <emulator>/usr/bin/qemu-system-x86_64</emulator>
    <disk type='file' device='disk'>
      <driver name='qemu' type='qcow2'/>
      <source file='/images/top.qcow2'/>
      <backingStore type='file'>
        <source file='/images/base.qcow2'/>
      </backingStore>
      <target dev='vda' bus='virtio'/>
      <serial>data</serial>
      <address type='pci' slot='0x05'/>
    </disk>
    <controller type='usb' model='none'/>
    <interface type='bridge'>
      <mac address='02:00:00:00:00:01'/>
      <source bridge='br0'/>
      <model type='virtio'/>
      <mtu size='1400'/>
    </interface>
    <serial type='pty'>
      <target type='isa-serial' port='0'>
        <model name='isa-serial'/>
      </target>
    </serial>
    <tpm model='tpm-crb'>
      <backend type='emulator' version='2.0'/>
    </tpm>
    <serial type='null'>
      <target port='1'/>
    </serial>
  </devices>
</domain>`;
  expect(withoutFittings(xml)).not.toMatch(/<(cpu |clock|on_crash|emulator|controller|serial |address)/);
  expect(readLayout(parseXml(withoutFittings(xml)))).toEqual(readLayout(parseXml(xml)));
});
