"""What a heading says that its section is for, in English and a dozen other languages."""

import re
import unicodedata
from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache


class Purpose(Enum):
    """What a heading says of the text under it."""

    UNSTATED = auto()
    REQUIRED = auto()
    BACKGROUND = auto()
    EXCLUDED = auto()


# Headings in lower case, with a space for any digit or punctuation. English comes first.
_EXCLUDED = (
    r"(non ?goals?|non ?requirements|out of scope|not in scope)( .*)?|not goals",
    r"(open|unresolved|outstanding) (questions?|issues|points)|questions|exclusions|deferred",
    r"future( work| ideas| enhancements| improvements| considerations)?|(maybe |for )?later",
    r"nice to haves?|optional|stretch goals?|won ?t (do|have|fix)|not (doing|required|planned)",
    r"what we re not doing|alternatives( considered)?|ideas|icebox|someday|follow ups?",
    r"非目[标標]|[范範][围圍]之?外|(不在|超出)[范範][围圍][内內]?|暂?不做|不包[含括]|[后後][续續]工作",
    r"(开放|開放|未[决決]|待解[决決]的?|待[确確][认認]的?|待定|遗留)([问問][题題]|事[项項])|未来(工作|计划)",
    r"(対象|スコープ|範囲)外|やらないこと|非ゴール|未(解決|決定?|確定)の?(事項|問題|課題|質問)|今後の課題|後で",
    r"비목표|범위 ?(외|밖)|제외 ?(사항|범위)|(미해결|열린|미결) ?(질문|문제|사항)",
    r"향후 ?(과제|작업)",
    r"не ?цели|не ?цілі|вне (рамок|области|объ[её]ма)( .*)?|не входит( .*)?|поза межами( .*)?",
    r"(открытые|нереш[её]нные) вопросы|вопросы|відкриті питання|на будущее|потом",
    r"nicht ?ziele|nicht (im umfang|enthalten)|außerhalb des umfangs|abgrenzung|später",
    r"offene (fragen|punkte)|buiten (de )?scope|niet doelen|open vragen",
    r"non objectifs|hors (du )?(périmètre|champ|scope)|questions (ouvertes|en suspens)|plus tard",
    r"n(o|ão) objetivos|f(ue|o)ra d\w+ (alcance|escopo|âmbito)|preguntas abiertas|trabajo futuro",
    r"(questões|perguntas) (em aberto|abertas)|non obiettivi|fuori (ambito|scope)|domande aperte",
    r"poza zakresem|otwarte (pytania|kwestie)|pytania otwarte|kapsam dışı|açık sorular",
)
_REQUIRED = (
    r"(.* )?(criteria|requirements)|acceptance( tests| scenarios)?|constraints",
    r"definition of done|done( when| means)|must( haves?)?|checklist|scenarios",
    r"expected( behaviou?r| results?)?",
    r"[验驗]收([标標][准準]|[条條]件)|(非?功能性?)?(需求|要求|要件)|完成(的?定[义義]|[标標][准準])",
    r"(受け?入れ?|完了|合格)(基準|条件)|非?機能要件|期待(される|する)(動作|結果)",
    r"(인수|수락|승인|완료) ?(기준|조건)|(비?기능 ?)?요구 ?사항",
    r"критери[ий]( .*)?|критерії( .*)?|(.* )?(требования|вимоги)|ожидаем\w+ (результат|поведение)",
    r"\w*kriterien|(.* )?anforderungen|acceptatiecriteria|(.* )?eisen",
    r"crit[eé]ri(os)?( .*)?|requisit(os|i)( .*)?|kryteria( .*)?|wymagania( .*)?|kabul kriterleri",
    r"gereksinimler|critères( .*)?|exigences( .*)?",
)
_BACKGROUND = (
    r"background|context|overview|introduction|summary|motivation|rationale",
    r"problem( statement)?|goals?|description|(.* )?(notes?|considerations)|references|links",
    r"see also|glossary|assumptions|risks|success metrics|key entities|environment|why( .*)?",
    r"steps to reproduce|(actual|current) (behaviou?r|results?)|related( .*)?|relevant files",
    r"背景|概[述要]|[简簡]介|目[标標的]|[备備][注註考]|参考(资料|資料)?|はじめに|メモ|補足|再現手順",
    r"배경|개요|목표|목적|참고( ?사항)?|비고",
    r"контекст|введение|вступ|обзор|огляд|описание|опис|цел[ьи]|мета|цілі|примечания|примітки",
    r"hintergrund|kontext|einleitung|überblick|ziele?|beschreibung|hinweise|achtergrond|doel(en)?",
    r"contexte|objectifs?|résumé|remarques|contexto|objetivos?|descripción|descrição|notas",
    r"introducción|introdução|contesto|obiettivi|descrizione|kontekst|cele?|uwagi|amaç|notlar",
)
_HEADINGS = {
    Purpose.EXCLUDED: _EXCLUDED,
    Purpose.REQUIRED: _REQUIRED,
    Purpose.BACKGROUND: _BACKGROUND,
}
_MARK = re.compile(r"\((criteria|notes|out of scope|open questions)\)\W*$")
_DECORATION = re.compile(r"^[一二三四五六七八九十]+、|\([^()]*\)|[^\w\s]|[\d_]")
_FEW_ACCENTS = 2
"""An English heading may hold a word such as résumé."""


@lru_cache(maxsize=4096)
def purpose_of(heading: str) -> Purpose:
    """A mark at its end, such as `(out of scope)`, says it for a heading in any language."""
    plain = unicodedata.normalize("NFKC", heading).lower()
    mark = _MARK.search(plain)
    words = mark[1] if mark else " ".join(_DECORATION.sub(" ", plain[:100]).split())
    named = (each for each, names in _HEADINGS.items() if re.fullmatch("|".join(names), words))
    return next(named, Purpose.UNSTATED)


def look_english(headings: Iterable[str]) -> bool:
    """Code and quotations in them do not count."""
    text = re.sub(r'`[^`\n]*`|"[^"\n]*"', "", "\n".join(headings))
    others = [each for each in text if each.isalpha() and not each.isascii()]
    return len(others) <= _FEW_ACCENTS and all("LATIN" in unicodedata.name(c, "") for c in others)
