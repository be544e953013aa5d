import pytest

from roles.step_id import StepId


@pytest.mark.parametrize(
    ("text", "step", "role"),
    [
        ("0007/attempt2/pass3/slot11/simulate", StepId("0007", 2, 3, 11, "simulate"), None),
        ("0007/pass1/slot2", StepId("0007", 1, 1, 2), None),
        ("0007/pass1/repair2", StepId("0007", 1, 1, 0, "repair2"), "proposer"),
        ("0007/attempt3/propose", StepId("0007", 3, action="propose"), "proposer"),
        ("0007/propose/memory", StepId("0007", action="propose/memory"), None),
        ("0007/review/reviewer", StepId("0007", action="review/reviewer"), "reviewer"),
        ("root/known/simulate", StepId("root", action="known/simulate"), None),
    ],
)
def test_a_stored_name_reads_back_as_the_step_that_wrote_it(text, step, role):
    assert (StepId.parse(text), str(step), step.role) == (step, text, role)
