"""Results as JUnit XML, with a suite for each evidence label."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from draftgraph._doctor.checks import Result, Status

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def _clean(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)


def _totals(results: list[Result]) -> dict[str, str]:
    return {
        "tests": str(len(results)),
        "failures": str(sum(result.status is Status.FAILED for result in results)),
        "errors": "0",
        "skipped": str(sum(result.status is Status.SKIPPED for result in results)),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }


def to_xml(facts: dict[str, str], results: list[Result]) -> bytes:
    root = Element("testsuites", _totals(results), name="draftgraph doctor")
    for evidence in dict.fromkeys(result.evidence for result in results):
        own = [result for result in results if result.evidence is evidence]
        suite = SubElement(root, "testsuite", _totals(own), name=evidence.value)
        properties = SubElement(suite, "properties")
        for name, value in facts.items():
            SubElement(properties, "property", name=name, value=_clean(value))
        for result in own:
            seconds = f"{result.seconds:.3f}"
            case = SubElement(
                suite, "testcase", name=result.name, classname=evidence.value, time=seconds
            )
            if result.status is Status.PASSED:
                SubElement(case, "system-out").text = _clean(result.detail)
            else:
                tag = "failure" if result.status is Status.FAILED else "skipped"
                SubElement(case, tag, message=_clean(result.detail))
    indent(root)
    document: bytes = tostring(root, encoding="utf-8", xml_declaration=True)
    return document
