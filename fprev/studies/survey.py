"""A standard set of specs for all that is installed, in a folder that can travel to another machine."""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from fprev.analysis.compare.surveys import INDEX, Survey
from fprev.model.errors import FprevError
from fprev.model.system.files import PathLike, make_folder
from fprev.probe.calling.caller import Progress, within
from fprev.probe.revealing import reveal_request
from fprev.studies.survey_cases import SurveyCase, SurveyScope
from fprev.targets.environment import environment_of, machine
from fprev.targets.remote import Worker
from fprev.targets.request import Request, resolve

_log = logging.getLogger(__name__)


def record(scope: SurveyScope, folder: PathLike, progress: Progress | None = None, resume: bool = True) -> Survey:
    """Records a survey. Each case has a process of its own, so one that crashes or moves a setting touches no other.

    With ``resume``, a case in the folder is kept if its library and variables are still the same.
    """
    cases = scope.cases()
    survey = _resumed(Survey(Path(folder), scope.command, machine(), {}))
    for _, of_one_backend in groupby(cases, key=lambda case: case[1].partition(".")[0]):
        with Worker(scope.variables) as worker:
            for case in of_one_backend:
                _record_case(survey, case, worker, resume, progress)
    return survey


def _record_case(survey: Survey, case: SurveyCase, worker: Worker, resume: bool, progress: Progress | None) -> None:
    name, target, options = case
    _log.info("survey: %s", name)
    try:
        request = resolve(target, options, worker)
        with request.afresh():
            if resume and _is_current(survey, name, request):
                survey.reused.append(name)
                return
            spec = reveal_request(request, progress=within(progress, name))
    except FprevError as error:
        survey.cases[name] = str(error)
    else:
        spec.save(survey.folder / f"{name}.json")  # a full disk is no fault of the case, and stops the survey
        survey.cases[name] = None
    survey.save()


def _is_current(survey: Survey, name: str, request: Request) -> bool:
    if survey.cases.get(name, "") is not None:
        return False
    with suppress(FprevError), request.open() as target:
        return survey.spec(name).environment == environment_of(target)
    return False


def _resumed(fresh: Survey) -> Survey:
    if not (fresh.folder / INDEX).exists():
        make_folder(fresh.folder)
        if any(fresh.folder.glob("*.*-*float*.json")):
            raise FprevError(f"{fresh.folder} holds specs that are not a survey's; choose another folder")
        fresh.save()
        return fresh
    earlier = Survey.open(fresh.folder)
    if (earlier.command, earlier.environment) != (fresh.command, fresh.environment):
        raise FprevError(f"{fresh.folder} holds another survey ({earlier.command}); choose another folder")
    return replace(fresh, cases=earlier.cases)
