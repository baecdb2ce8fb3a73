"""report.html: a study as one page that works offline."""

from jinja2 import Environment, PackageLoader, StrictUndefined

from capwise.study.whole import Study


def render_page(study: Study) -> str:
    environment = Environment(loader=PackageLoader(__name__), autoescape=True, undefined=StrictUndefined)
    return environment.get_template("page.html").render(study=study)
